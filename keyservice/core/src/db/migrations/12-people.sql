-- When all of a person's access ends. Every view of a way in ends by then.
ALTER TABLE people ADD COLUMN expires_at BIGINT;

CREATE INDEX removals_by_account ON revocations (own_account) WHERE kind = 'removal';

DROP VIEW key_covers;
CREATE VIEW key_covers AS
    SELECT g.seq, g.id, g.cluster, g.fingerprint, g.public_key, g.account, g.options, g.nodes,
        CASE WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END AS expires_at,
        g.break_glass, g.person, 'key' AS via, CAST(NULL AS TEXT) AS group_name, CAST(NULL AS TEXT) AS bot
    FROM key_grants g LEFT JOIN people p ON p.name = g.person;

DROP VIEW team_covers;
CREATE VIEW team_covers AS
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login) AS account, g.options, g.nodes,
        CASE WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END AS expires_at,
        g.break_glass, k.person, 'person' AS via, g.group_name, g.bot
    FROM person_keys k JOIN people p ON p.name = k.person JOIN team_grants g ON g.person = k.person
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL
    UNION ALL
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login), g.options, g.nodes,
        CASE WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END,
        g.break_glass, k.person, 'group', g.group_name, g.bot
    FROM person_keys k JOIN people p ON p.name = k.person JOIN members m ON m.person = k.person
        JOIN team_grants g ON g.group_name = m.group_name
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL;

DROP VIEW requesters;
CREATE VIEW requesters AS
    SELECT r.seq, r.id, r.cluster, r.group_name, r.bot, r.role, r.options, r.nodes, r.max_ttl, r.tasks_only,
        CASE WHEN r.expires_at IS NULL OR p.expires_at < r.expires_at THEN p.expires_at ELSE r.expires_at END AS expires_at,
        p.name AS person, COALESCE(p.seq, 0) AS person_seq,
        CASE WHEN r.role IS NULL THEN COALESCE(r.account, p.login) END AS account
    FROM (
        SELECT seq, id, cluster, person, group_name, bot, CAST(NULL AS TEXT) AS role, account, options, nodes,
            expires_at, max_ttl, tasks_only
        FROM team_grants WHERE max_ttl IS NOT NULL
        UNION ALL
        SELECT seq, id, cluster, person, group_name, bot, role, NULL, NULL, NULL, NULL, NULL, 0
        FROM role_bindings WHERE role <> 'viewer'
    ) AS r
    LEFT JOIN members m ON m.group_name = r.group_name
    LEFT JOIN people p ON p.name = COALESCE(r.person, m.person)
    WHERE p.suspended_at IS NULL AND COALESCE(p.name, r.bot) IS NOT NULL
        AND COALESCE(r.role, r.account, p.login) IS NOT NULL;

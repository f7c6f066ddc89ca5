-- The source whose files manage the row. Null if it is managed by hand, or by the identity provider.
ALTER TABLE people ADD COLUMN owner TEXT;
ALTER TABLE people ADD COLUMN keys_owner TEXT;
ALTER TABLE person_groups ADD COLUMN owner TEXT;
ALTER TABLE bots ADD COLUMN owner TEXT;
ALTER TABLE role_bindings ADD COLUMN owner TEXT;
ALTER TABLE clusters ADD COLUMN owner TEXT;
ALTER TABLE team_grants ADD COLUMN owner TEXT;
ALTER TABLE key_grants ADD COLUMN owner TEXT;
ALTER TABLE sso ADD COLUMN owner TEXT;
-- The source whose apply removed the person.
ALTER TABLE revocations ADD COLUMN owner TEXT;

ALTER TABLE node_versions ADD COLUMN name TEXT;
UPDATE node_versions SET name = (SELECT n.name FROM nodes n WHERE n.id = node);

ALTER TABLE members ADD COLUMN expires_at BIGINT;
ALTER TABLE role_bindings ADD COLUMN expires_at BIGINT;
CREATE INDEX members_by_expiry ON members (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX role_bindings_by_person ON role_bindings (person);
CREATE INDEX role_bindings_by_group ON role_bindings (group_name);

DROP VIEW held_roles;
CREATE VIEW held_roles AS
    SELECT person, role, cluster, expires_at FROM role_bindings WHERE person IS NOT NULL
    UNION ALL
    SELECT m.person, r.role, r.cluster, CASE WHEN r.expires_at IS NULL OR m.expires_at < r.expires_at THEN m.expires_at ELSE r.expires_at END
    FROM role_bindings r JOIN members m ON m.group_name = r.group_name;

DROP VIEW team_covers;
CREATE VIEW team_covers AS
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login) AS account, g.options, g.nodes,
        CASE WHEN p.held_back IS NOT NULL AND g.break_glass = 0 THEN 0
            WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END AS expires_at,
        g.break_glass, k.person, 'person' AS via, g.group_name, g.bot,
        CASE WHEN g.account IS NULL THEN p.person_id END AS person_id, g.privileges
    FROM person_keys k JOIN people p ON p.name = k.person JOIN team_grants g ON g.person = k.person
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL
    UNION ALL
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login), g.options, g.nodes,
        CASE WHEN p.held_back IS NOT NULL AND g.break_glass = 0 THEN 0
            WHEN m.expires_at <= COALESCE(g.expires_at, m.expires_at) AND m.expires_at <= COALESCE(p.expires_at, m.expires_at) THEN m.expires_at
            WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END,
        g.break_glass, k.person, 'group', g.group_name, g.bot,
        CASE WHEN g.account IS NULL THEN p.person_id END AS person_id, g.privileges
    FROM person_keys k JOIN people p ON p.name = k.person JOIN members m ON m.person = k.person
        JOIN team_grants g ON g.group_name = m.group_name
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL;

DROP VIEW own_account_grants;
CREATE VIEW own_account_grants AS
    SELECT g.seq, g.id, g.cluster, g.nodes, g.expires_at, g.break_glass, g.max_ttl, g.privileges, g.person AS holder
    FROM team_grants g WHERE g.account IS NULL AND g.person IS NOT NULL
    UNION ALL
    SELECT g.seq, g.id, g.cluster, g.nodes, CASE WHEN g.expires_at IS NULL OR m.expires_at < g.expires_at THEN m.expires_at ELSE g.expires_at END,
        g.break_glass, g.max_ttl, g.privileges, m.person
    FROM members m JOIN team_grants g ON g.group_name = m.group_name WHERE g.account IS NULL;

DROP VIEW requesters;
CREATE VIEW requesters AS
    SELECT r.seq, r.id, r.cluster, r.group_name, r.bot, r.role, r.options, r.nodes, r.max_ttl, r.tasks_only,
        CASE WHEN m.expires_at <= COALESCE(r.expires_at, m.expires_at) AND m.expires_at <= COALESCE(p.expires_at, m.expires_at) THEN m.expires_at
            WHEN r.expires_at IS NULL OR p.expires_at < r.expires_at THEN p.expires_at ELSE r.expires_at END AS expires_at,
        p.name AS person, COALESCE(p.seq, 0) AS person_seq,
        CASE WHEN r.role IS NULL THEN COALESCE(r.account, p.login) END AS account
    FROM (
        SELECT seq, id, cluster, person, group_name, bot, CAST(NULL AS TEXT) AS role, account, options, nodes,
            expires_at, max_ttl, tasks_only
        FROM team_grants WHERE max_ttl IS NOT NULL
        UNION ALL
        SELECT seq, id, cluster, person, group_name, bot, role, NULL, NULL, NULL, expires_at, NULL, 0
        FROM role_bindings WHERE role IN ('operator', 'admin')
    ) AS r
    LEFT JOIN members m ON m.group_name = r.group_name
    LEFT JOIN people p ON p.name = COALESCE(r.person, m.person)
    WHERE p.suspended_at IS NULL AND p.held_back IS NULL AND COALESCE(p.name, r.bot) IS NOT NULL
        AND COALESCE(r.role, r.account, p.login) IS NOT NULL;

-- A grant with a `max_ttl` is on request: it lets its holders ask for short grants, and covers no key.
ALTER TABLE team_grants ADD COLUMN max_ttl TEXT;
ALTER TABLE team_grants ADD COLUMN needs_reason BIGINT NOT NULL DEFAULT 0;
ALTER TABLE team_grants ADD COLUMN tasks_only BIGINT NOT NULL DEFAULT 0;

DROP VIEW team_covers;
CREATE VIEW team_covers AS
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login) AS account,
        g.options, g.nodes, g.expires_at, g.break_glass, k.person, 'person' AS via, g.group_name
    FROM person_keys k JOIN people p ON p.name = k.person JOIN team_grants g ON g.person = k.person
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL
    UNION ALL
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login),
        g.options, g.nodes, g.expires_at, g.break_glass, k.person, 'group', g.group_name
    FROM person_keys k JOIN people p ON p.name = k.person JOIN members m ON m.person = k.person
        JOIN team_grants g ON g.group_name = m.group_name
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL;

-- A row outlives what it rests on, since a connection that it let in may still be open.
CREATE TABLE short_grants (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    node_id TEXT NOT NULL,
    node TEXT NOT NULL,
    nodes TEXT NOT NULL,
    account TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    public_key TEXT NOT NULL,
    fresh BIGINT NOT NULL,
    purpose TEXT NOT NULL,
    options TEXT,
    expires_at BIGINT NOT NULL,
    reason TEXT,
    -- The on-request grant behind it; with none, it rests on the role of `person` or of `token`.
    basis TEXT,
    person TEXT,
    token TEXT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT,
    listed BIGINT NOT NULL,
    revocation TEXT,
    revoked_at BIGINT
);
CREATE INDEX short_grants_listed ON short_grants (listed, cluster, expires_at);
CREATE INDEX short_grants_by_key ON short_grants (fingerprint, cluster);
CREATE INDEX short_grants_by_revocation ON short_grants (revocation) WHERE revocation IS NOT NULL;

CREATE VIEW short_covers AS
    SELECT seq, id, cluster, fingerprint, public_key, account, options, nodes, expires_at,
        CAST(0 AS BIGINT) AS break_glass, person,
        CASE WHEN revocation IS NULL THEN 'short' ELSE 'revoked_short' END AS via,
        CAST(NULL AS TEXT) AS group_name
    FROM short_grants WHERE listed + 0 = 1;

CREATE TABLE ssh_settings (
    cluster TEXT PRIMARY KEY REFERENCES clusters ON DELETE CASCADE,
    account TEXT,
    jump TEXT,
    jump_account TEXT,
    attach TEXT
);

ALTER TABLE nodes ADD COLUMN jump TEXT;
ALTER TABLE nodes ADD COLUMN direct BIGINT NOT NULL DEFAULT 0;
-- Reported, but neither vouched for nor accepted.
ALTER TABLE nodes ADD COLUMN held_host_keys TEXT NOT NULL DEFAULT '[]';
ALTER TABLE nodes ADD COLUMN vouched_at BIGINT;
ALTER TABLE nodes ADD COLUMN address_vetted BIGINT NOT NULL DEFAULT 0;

-- Rust code fills in all but the shell.
ALTER TABLE people ADD COLUMN person_id TEXT;
ALTER TABLE people ADD COLUMN uid BIGINT;
ALTER TABLE people ADD COLUMN gid BIGINT;
ALTER TABLE people ADD COLUMN shell TEXT;
CREATE INDEX people_by_id ON people (person_id);
UPDATE service SET upgrade_due = 1;

-- Every UID and GID that a person has had. `person_id` is the last to have had it as a UID.
CREATE TABLE unix_ids (
    id BIGINT PRIMARY KEY,
    person_id TEXT,
    is_automatic BIGINT NOT NULL
);
CREATE INDEX unix_ids_by_kind ON unix_ids (is_automatic, id);

-- Whether the key was banned while its person had another, which they have given up since.
ALTER TABLE registrations ADD COLUMN is_outlived BIGINT NOT NULL DEFAULT 0;

-- Everybody whom the cluster's list has ever given an account, and the digest of their record there.
CREATE TABLE listed_accounts (
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    person_id TEXT NOT NULL,
    digest TEXT,
    PRIMARY KEY (cluster, person_id)
);

-- `privileges` is JSON, or null if there are none. `person_id` is set for a person's own account.
ALTER TABLE team_grants ADD COLUMN privileges TEXT;
ALTER TABLE short_grants ADD COLUMN person_id TEXT;
ALTER TABLE short_grants ADD COLUMN privileges TEXT;
ALTER TABLE ended_grants ADD COLUMN person_id TEXT;
ALTER TABLE ended_grants ADD COLUMN privileges TEXT;
CREATE INDEX team_grants_of_own_accounts ON team_grants (cluster) WHERE account IS NULL;
CREATE INDEX short_grants_with_privileges ON short_grants (person_id) WHERE privileges IS NOT NULL;
CREATE INDEX ended_grants_with_privileges ON ended_grants (cluster) WHERE privileges IS NOT NULL;

-- The newest list that the node's accounts follow. `account_problems` is JSON, or null if there are none.
ALTER TABLE nodes ADD COLUMN manages_accounts BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN accounts_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN accounts_counter BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN account_problems TEXT;
CREATE INDEX nodes_with_accounts ON nodes (cluster) WHERE manages_accounts = 1;

DROP VIEW key_covers;
CREATE VIEW key_covers AS
    SELECT g.seq, g.id, g.cluster, g.fingerprint, g.public_key, g.account, g.options, g.nodes,
        CASE WHEN p.held_back IS NOT NULL AND g.break_glass = 0 THEN 0
            WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END AS expires_at,
        g.break_glass, g.person, 'key' AS via, CAST(NULL AS TEXT) AS group_name, CAST(NULL AS TEXT) AS bot,
        CAST(NULL AS TEXT) AS person_id, CAST(NULL AS TEXT) AS privileges
    FROM key_grants g LEFT JOIN people p ON p.name = g.person;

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
            WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END,
        g.break_glass, k.person, 'group', g.group_name, g.bot,
        CASE WHEN g.account IS NULL THEN p.person_id END AS person_id, g.privileges
    FROM person_keys k JOIN people p ON p.name = k.person JOIN members m ON m.person = k.person
        JOIN team_grants g ON g.group_name = m.group_name
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL;

DROP VIEW short_covers;
CREATE VIEW short_covers AS
    SELECT seq, id, cluster, fingerprint, public_key, account, options, nodes, expires_at,
        CAST(0 AS BIGINT) AS break_glass, person,
        CASE WHEN revocation IS NULL THEN 'short' ELSE 'revoked_short' END AS via,
        CAST(NULL AS TEXT) AS group_name, bot, person_id, privileges
    FROM short_grants WHERE listed + 0 = 1;

-- Each own-account grant, once for each person who has it, whether or not they have a key.
CREATE VIEW own_account_grants AS
    SELECT g.seq, g.id, g.cluster, g.nodes, g.expires_at, g.break_glass, g.max_ttl, g.privileges, g.person AS holder
    FROM team_grants g WHERE g.account IS NULL AND g.person IS NOT NULL
    UNION ALL
    SELECT g.seq, g.id, g.cluster, g.nodes, g.expires_at, g.break_glass, g.max_ttl, g.privileges, m.person
    FROM members m JOIN team_grants g ON g.group_name = m.group_name WHERE g.account IS NULL;

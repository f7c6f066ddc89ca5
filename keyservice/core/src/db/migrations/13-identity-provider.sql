-- At most one row. `client_secret` is encrypted with the keyring.
CREATE TABLE sso (settings TEXT NOT NULL, client_secret TEXT NOT NULL);

-- When the next round of questions to the provider is due, until when a replica is busy with one,
-- and how the last one went.
ALTER TABLE service ADD COLUMN sso_due_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE service ADD COLUMN sso_busy_until BIGINT NOT NULL DEFAULT 0;
ALTER TABLE service ADD COLUMN sso_checked_at BIGINT;
ALTER TABLE service ADD COLUMN sso_failure TEXT;

ALTER TABLE people ADD COLUMN held_back TEXT;
ALTER TABLE people ADD COLUMN sign_in_by BIGINT;
CREATE INDEX people_held_back ON people (held_back) WHERE held_back IS NOT NULL;
CREATE INDEX people_on_lease ON people (sign_in_by) WHERE sign_in_by IS NOT NULL;
ALTER TABLE person_groups ADD COLUMN from_provider TEXT;

-- An account at the provider. The row outlives its person, so that someone who was removed cannot
-- sign in again as a stranger. For the same reason, a row with an empty issuer keeps the `externalId`
-- that SCIM gave a removed person.
CREATE TABLE identities (
    issuer TEXT NOT NULL,
    subject TEXT NOT NULL,
    person TEXT UNIQUE REFERENCES people ON DELETE SET NULL,
    -- The key whose signature made the link.
    by_key TEXT,
    -- The `oid` claim, by which Entra's SCIM names the account.
    object_id TEXT,
    -- Encrypted with the keyring, and sent only for the `client` that it was issued to.
    refresh_token TEXT,
    client TEXT,
    asked_at BIGINT NOT NULL DEFAULT 0,
    -- Until then a replica has taken the token, and no other may use it.
    taken_until BIGINT NOT NULL DEFAULT 0,
    -- Whether the token may have been used already, so that a refusal of it proves nothing.
    in_doubt BIGINT NOT NULL DEFAULT 0,
    -- What the provider has said against the person, and whether that waits for an admin.
    objection TEXT,
    is_waiting BIGINT NOT NULL DEFAULT 0,
    -- The groups claim that the objection is about.
    new_groups TEXT NOT NULL DEFAULT '[]',
    -- The last groups claim that was believed, and whether the provider has since withheld it.
    claimed_groups TEXT NOT NULL DEFAULT '[]',
    groups_unknown BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (issuer, subject)
);
CREATE INDEX identities_to_ask ON identities (asked_at) WHERE refresh_token IS NOT NULL;
CREATE INDEX identities_by_object_id ON identities (object_id) WHERE object_id IS NOT NULL;
CREATE INDEX identities_by_key ON identities (by_key) WHERE by_key IS NOT NULL;

-- A sign-in of the command line that waits for the provider. `secret`, `code` and `returned` are
-- digests, and `answer` is encrypted with the keyring.
CREATE TABLE sso_requests (
    id TEXT PRIMARY KEY,
    secret TEXT NOT NULL UNIQUE,
    code TEXT UNIQUE,
    port BIGINT,
    machine TEXT,
    address TEXT NOT NULL,
    ttl TEXT NOT NULL,
    link_key TEXT,
    returned TEXT,
    answer TEXT,
    created_at BIGINT NOT NULL
);

CREATE TABLE scim_users (
    id TEXT PRIMARY KEY,
    person TEXT NOT NULL UNIQUE REFERENCES people ON DELETE CASCADE,
    external_id TEXT,
    may_link BIGINT NOT NULL,
    attributes TEXT NOT NULL,
    active BIGINT,
    -- The suspension that SCIM made, and so may end.
    suspension TEXT,
    is_deleted BIGINT NOT NULL,
    modified_at BIGINT NOT NULL
);
CREATE INDEX scim_users_by_external_id ON scim_users (external_id);

CREATE TABLE scim_groups (
    id TEXT PRIMARY KEY,
    group_name TEXT NOT NULL UNIQUE REFERENCES person_groups ON DELETE CASCADE,
    display_name TEXT NOT NULL,
    external_id TEXT
);

-- For renaming a person.
CREATE INDEX members_by_maker ON members (by_person) WHERE by_person IS NOT NULL;
CREATE INDEX person_keys_by_maker ON person_keys (by_person) WHERE by_person IS NOT NULL;
CREATE INDEX listed_keys_by_holder ON listed_keys (person) WHERE person IS NOT NULL;
CREATE INDEX ended_grants_by_holder ON ended_grants (person) WHERE person IS NOT NULL;
CREATE INDEX short_grants_by_holder ON short_grants (person) WHERE person IS NOT NULL;
CREATE INDEX grant_uses_by_holder ON grant_uses (holder);

-- While a person is held back, their grants stay in the lists with the expiry 0. That tells nodes
-- which connections to end.
DROP VIEW key_covers;
CREATE VIEW key_covers AS
    SELECT g.seq, g.id, g.cluster, g.fingerprint, g.public_key, g.account, g.options, g.nodes,
        CASE WHEN p.held_back IS NOT NULL AND g.break_glass = 0 THEN 0
            WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END AS expires_at,
        g.break_glass, g.person, 'key' AS via, CAST(NULL AS TEXT) AS group_name, CAST(NULL AS TEXT) AS bot
    FROM key_grants g LEFT JOIN people p ON p.name = g.person;

DROP VIEW team_covers;
CREATE VIEW team_covers AS
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login) AS account, g.options, g.nodes,
        CASE WHEN p.held_back IS NOT NULL AND g.break_glass = 0 THEN 0
            WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END AS expires_at,
        g.break_glass, k.person, 'person' AS via, g.group_name, g.bot
    FROM person_keys k JOIN people p ON p.name = k.person JOIN team_grants g ON g.person = k.person
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL
    UNION ALL
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login), g.options, g.nodes,
        CASE WHEN p.held_back IS NOT NULL AND g.break_glass = 0 THEN 0
            WHEN g.expires_at IS NULL OR p.expires_at < g.expires_at THEN p.expires_at ELSE g.expires_at END,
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
        FROM role_bindings WHERE role IN ('operator', 'admin')
    ) AS r
    LEFT JOIN members m ON m.group_name = r.group_name
    LEFT JOIN people p ON p.name = COALESCE(r.person, m.person)
    WHERE p.suspended_at IS NULL AND p.held_back IS NULL AND COALESCE(p.name, r.bot) IS NOT NULL
        AND COALESCE(r.role, r.account, p.login) IS NOT NULL;

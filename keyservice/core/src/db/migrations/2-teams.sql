CREATE TABLE people (
    name TEXT PRIMARY KEY,
    seq BIGINT NOT NULL UNIQUE,
    login TEXT,
    suspended_at BIGINT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL
);

CREATE TABLE person_keys (
    fingerprint TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    public_key TEXT NOT NULL,
    note TEXT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);
CREATE INDEX person_keys_by_person ON person_keys (person);

-- Every registration there has been, so that a thief cannot break the trail by removing a key.
-- `person` is cleared once an admin has said that the key is not theirs.
CREATE TABLE registrations (
    fingerprint TEXT NOT NULL,
    person TEXT,
    by_key TEXT
);
CREATE INDEX registrations_by_person ON registrations (person);
CREATE INDEX registrations_by_key ON registrations (fingerprint);
CREATE INDEX registrations_by_parent ON registrations (by_key);

CREATE TABLE person_groups (
    name TEXT PRIMARY KEY,
    seq BIGINT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL
);

CREATE TABLE members (
    group_name TEXT NOT NULL REFERENCES person_groups ON DELETE CASCADE,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    created_at BIGINT NOT NULL,
    by_person TEXT,
    by_key TEXT,
    PRIMARY KEY (group_name, person)
);
CREATE INDEX members_by_person ON members (person);

-- To a person or a group. With no account, each person gets their own login name.
CREATE TABLE team_grants (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    person TEXT REFERENCES people ON DELETE CASCADE,
    group_name TEXT REFERENCES person_groups ON DELETE CASCADE,
    account TEXT,
    options TEXT,
    nodes TEXT,
    ttl TEXT,
    expires_at BIGINT,
    break_glass BIGINT NOT NULL,
    reason TEXT,
    last_used_at BIGINT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);
CREATE INDEX team_grants_in_order ON team_grants (cluster, seq);
CREATE INDEX team_grants_by_person ON team_grants (person, cluster);
CREATE INDEX team_grants_by_group ON team_grants (group_name, cluster);

-- A cover is one grant as it applies to one key.
CREATE VIEW key_covers AS
    SELECT seq, id, cluster, fingerprint, public_key, account, options, nodes, expires_at,
        break_glass, person, 'key' AS via, CAST(NULL AS TEXT) AS group_name
    FROM key_grants;

CREATE VIEW team_covers AS
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login) AS account,
        g.options, g.nodes, g.expires_at, g.break_glass, k.person, 'person' AS via, g.group_name
    FROM person_keys k JOIN people p ON p.name = k.person JOIN team_grants g ON g.person = k.person
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL
    UNION ALL
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login),
        g.options, g.nodes, g.expires_at, g.break_glass, k.person, 'group', g.group_name
    FROM person_keys k JOIN people p ON p.name = k.person JOIN members m ON m.person = k.person
        JOIN team_grants g ON g.group_name = m.group_name
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL;

CREATE TABLE role_bindings (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    person TEXT REFERENCES people ON DELETE CASCADE,
    group_name TEXT REFERENCES person_groups ON DELETE CASCADE,
    role TEXT NOT NULL,
    cluster TEXT REFERENCES clusters ON DELETE CASCADE,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);

CREATE VIEW held_roles AS
    SELECT person, role, cluster FROM role_bindings WHERE person IS NOT NULL
    UNION ALL
    SELECT m.person, r.role, r.cluster FROM role_bindings r JOIN members m ON m.group_name = r.group_name;

CREATE TABLE invitations (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    secret TEXT NOT NULL UNIQUE,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    expires_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);

CREATE TABLE sign_ins (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    secret TEXT NOT NULL UNIQUE,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    fingerprint TEXT NOT NULL REFERENCES person_keys ON DELETE CASCADE,
    expires_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX sign_ins_by_key ON sign_ins (fingerprint);

-- Only a challenge that was answered rightly is stored, so strangers store nothing.
CREATE TABLE used_challenges (digest TEXT PRIMARY KEY, expires_at BIGINT NOT NULL);

CREATE INDEX key_grants_by_maker ON key_grants (by_key) WHERE by_key IS NOT NULL;

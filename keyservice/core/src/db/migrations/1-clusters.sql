-- Only BIGINT, TEXT and BLOB are used. Times are Unix milliseconds, and `seq` orders all rows by age.
-- `by_person` and `by_key` name the sign-in that a row goes back to, if any.

CREATE TABLE service (root_key TEXT NOT NULL, seq BIGINT NOT NULL);

CREATE TABLE audit (
    seq BIGINT PRIMARY KEY,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    address TEXT,
    action TEXT NOT NULL,
    cluster TEXT,
    detail TEXT NOT NULL,
    hash TEXT NOT NULL
);
CREATE INDEX audit_by_cluster ON audit (cluster, seq);

CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    seq BIGINT NOT NULL UNIQUE,
    settings TEXT NOT NULL,
    login_retention TEXT NOT NULL,
    epoch BIGINT NOT NULL,
    counter BIGINT NOT NULL,
    change TEXT NOT NULL,
    root TEXT NOT NULL,
    -- The history of this epoch is pruned below this counter.
    low_water BIGINT NOT NULL,
    -- Rises with every write to this row; `nodes_revision`, with every change to an enrolled node.
    revision BIGINT NOT NULL,
    nodes_revision BIGINT NOT NULL,
    halted_at BIGINT,
    -- The highest epoch that proved a rollback.
    halted_epoch BIGINT,
    created_at BIGINT NOT NULL
);

CREATE TABLE changes (
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    epoch BIGINT NOT NULL,
    counter BIGINT NOT NULL,
    change TEXT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (cluster, epoch, counter)
);

CREATE TABLE pages (
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    digest TEXT NOT NULL,
    superseded_at BIGINT,
    body BLOB NOT NULL,
    PRIMARY KEY (cluster, digest)
);
CREATE INDEX pages_superseded ON pages (superseded_at) WHERE superseded_at IS NOT NULL;

CREATE TABLE key_grants (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    account TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    public_key TEXT NOT NULL,
    options TEXT,
    nodes TEXT,
    ttl TEXT,
    expires_at BIGINT,
    person TEXT,
    break_glass BIGINT NOT NULL,
    reason TEXT,
    note TEXT,
    last_used_at BIGINT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);
CREATE INDEX key_grants_in_order ON key_grants (cluster, seq);
CREATE INDEX key_grants_by_key ON key_grants (fingerprint, cluster);
CREATE INDEX key_grants_by_person ON key_grants (person, cluster) WHERE person IS NOT NULL;
CREATE INDEX key_grants_by_expiry ON key_grants (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX key_grants_break_glass ON key_grants (break_glass, cluster) WHERE break_glass = 1;

-- Every key that a cluster's list has ever held, whose it last was, and whether ever by a break-glass grant.
CREATE TABLE listed_keys (
    fingerprint TEXT NOT NULL,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    person TEXT,
    -- As its own grants last said, also once they are gone.
    attributed_to TEXT,
    break_glass BIGINT NOT NULL,
    break_glass_authority BIGINT NOT NULL,
    PRIMARY KEY (fingerprint, cluster)
);
CREATE INDEX listed_keys_by_person ON listed_keys (attributed_to) WHERE attributed_to IS NOT NULL;
CREATE INDEX listed_authorities ON listed_keys (cluster) WHERE break_glass_authority = 1;

CREATE TABLE revocations (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL UNIQUE,
    cluster TEXT REFERENCES clusters ON DELETE CASCADE,
    fingerprint TEXT,
    person TEXT,
    reason TEXT,
    grants_matched BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    lifted_at BIGINT,
    lifted_by TEXT,
    lift_reason TEXT
);

CREATE TABLE bans (
    revocation TEXT NOT NULL REFERENCES revocations ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    cluster TEXT REFERENCES clusters ON DELETE CASCADE,
    lifted BIGINT NOT NULL
);
CREATE INDEX bans_by_key ON bans (fingerprint);
CREATE INDEX bans_by_revocation ON bans (revocation);

-- The generation from which a cluster's list holds a revocation.
CREATE TABLE marks (
    revocation TEXT NOT NULL REFERENCES revocations ON DELETE CASCADE,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    epoch BIGINT NOT NULL,
    counter BIGINT NOT NULL,
    PRIMARY KEY (revocation, cluster)
);

CREATE TABLE join_tokens (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    secret TEXT NOT NULL UNIQUE,
    labels TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    uses BIGINT,
    used BIGINT NOT NULL,
    ephemeral BIGINT NOT NULL,
    replaces TEXT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);

CREATE TABLE nodes (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    name TEXT NOT NULL,
    labels TEXT NOT NULL,
    status TEXT NOT NULL,
    ephemeral BIGINT NOT NULL,
    credential TEXT NOT NULL UNIQUE,
    ssh_address TEXT,
    host_keys TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    -- No head that expires later has been signed for it.
    lease BIGINT NOT NULL,
    last_seen BIGINT,
    epoch BIGINT NOT NULL DEFAULT 0,
    counter BIGINT NOT NULL DEFAULT 0,
    -- The newest generation whose list and KRL it has reported durable.
    confirmed_epoch BIGINT NOT NULL DEFAULT 0,
    confirmed_counter BIGINT NOT NULL DEFAULT 0,
    -- Whether its latest report said so too: a node can lose its KRL.
    krl_current BIGINT NOT NULL DEFAULT 0,
    helper_version TEXT,
    last_error TEXT,
    krl_read_by_sshd BIGINT,
    logins_dropped BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX nodes_in_order ON nodes (cluster, seq);
CREATE UNIQUE INDEX nodes_by_name ON nodes (cluster, name) WHERE status = 'active';

CREATE TABLE logins (
    node TEXT NOT NULL REFERENCES nodes ON DELETE CASCADE,
    id TEXT NOT NULL,
    seq BIGINT NOT NULL UNIQUE,
    cluster TEXT NOT NULL,
    account TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    authority TEXT,
    grant_id TEXT,
    person TEXT,
    source TEXT,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    cut TEXT,
    PRIMARY KEY (node, id)
);
CREATE INDEX logins_by_node ON logins (node, seq);
CREATE INDEX logins_by_key ON logins (fingerprint);
CREATE INDEX logins_by_authority ON logins (authority) WHERE authority IS NOT NULL;
CREATE INDEX logins_by_age ON logins (cluster, started_at);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    secret TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    cluster TEXT REFERENCES clusters ON DELETE CASCADE,
    expires_at BIGINT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);

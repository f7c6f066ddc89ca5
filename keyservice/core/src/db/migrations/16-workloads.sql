-- Several issuers may share a URL, as Kubernetes clusters do. `jwks` is null for discovery.
CREATE TABLE issuers (
    name TEXT PRIMARY KEY,
    seq BIGINT NOT NULL UNIQUE,
    url TEXT NOT NULL,
    jwks TEXT,
    ca TEXT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);

CREATE TABLE trusts (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    bot TEXT NOT NULL REFERENCES bots ON DELETE CASCADE,
    issuer TEXT NOT NULL REFERENCES issuers,
    claims TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);

CREATE TABLE join_rules (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    issuer TEXT NOT NULL REFERENCES issuers,
    claims TEXT NOT NULL,
    labels TEXT NOT NULL,
    ephemeral BIGINT NOT NULL,
    name_claim TEXT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);

-- `workload` is JSON: the job that a token was given to.
ALTER TABLE tokens ADD COLUMN trust TEXT;
ALTER TABLE tokens ADD COLUMN workload TEXT;
ALTER TABLE short_grants ADD COLUMN workload TEXT;
ALTER TABLE logins ADD COLUMN workload TEXT;
CREATE INDEX used_challenges_by_expiry ON used_challenges (expires_at);

-- A recovery may forget which issuers' tokens were used, so older ones are refused.
ALTER TABLE service ADD COLUMN recovered_at BIGINT NOT NULL DEFAULT 0;

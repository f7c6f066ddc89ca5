-- The events that are no audit records. In the stream, each comes after the audit record `after_record`.
CREATE TABLE observations (
    seq BIGINT PRIMARY KEY,
    after_record BIGINT NOT NULL,
    at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX observations_in_order ON observations (after_record, seq);
CREATE INDEX observations_of_checkpoints ON observations (seq) WHERE kind = 'audit.checkpoint';

-- `sealed` is the whole URL and the secret, encrypted. `record` and `observation` are how far delivery has got.
-- No replica begins to deliver before `free_at`, while another has the `claim`, or before `retry_at`.
CREATE TABLE webhooks (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    origin TEXT NOT NULL,
    sealed TEXT NOT NULL,
    events TEXT NOT NULL,
    format TEXT NOT NULL,
    record BIGINT NOT NULL,
    observation BIGINT NOT NULL DEFAULT 0,
    claim TEXT,
    free_at BIGINT NOT NULL DEFAULT 0,
    retry_at BIGINT NOT NULL DEFAULT 0,
    failures BIGINT NOT NULL DEFAULT 0,
    failing_since BIGINT,
    error TEXT,
    delivered_at BIGINT,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);

-- What the stream has said of the receipt: 0 nothing, 1 that it has stalled, 2 all that it will.
ALTER TABLE revocations ADD COLUMN announced BIGINT NOT NULL DEFAULT 0;
UPDATE revocations SET announced = 2;
CREATE INDEX revocations_to_announce ON revocations (announced, seq) WHERE announced < 2;

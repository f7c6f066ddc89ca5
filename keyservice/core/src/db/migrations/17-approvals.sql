-- Approval is needed if `approvals` is set. No foreign key names the group: while it is gone, nobody can approve.
ALTER TABLE team_grants ADD COLUMN approvers TEXT;
ALTER TABLE team_grants ADD COLUMN approvals BIGINT;
ALTER TABLE clusters ADD COLUMN approvers TEXT;
ALTER TABLE clusters ADD COLUMN approvals BIGINT;
ALTER TABLE short_grants ADD COLUMN request TEXT;
ALTER TABLE short_grants ADD COLUMN approved_until BIGINT;

-- `by_person` is the person behind the request, even through a bot. `change` and `decisions` are JSON.
CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL UNIQUE,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    state TEXT NOT NULL,
    person TEXT,
    bot TEXT,
    token TEXT,
    workload TEXT,
    account TEXT,
    nodes TEXT,
    sudo BIGINT NOT NULL,
    ttl TEXT NOT NULL,
    reason TEXT,
    basis TEXT,
    change TEXT NOT NULL,
    approvers TEXT,
    approvals BIGINT NOT NULL,
    decisions TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    by_person TEXT,
    by_key TEXT
);
CREATE INDEX requests_by_state ON requests (state, expires_at);

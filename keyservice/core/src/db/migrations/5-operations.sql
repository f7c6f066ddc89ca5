-- The newest keys that any replica has signed with. One with older keys signs nothing.
ALTER TABLE service ADD COLUMN root_version BIGINT NOT NULL DEFAULT 1;
ALTER TABLE service ADD COLUMN signing_serial BIGINT NOT NULL DEFAULT 1;

-- The latest root version that a rotation has taken, so that two cannot take the same.
ALTER TABLE service ADD COLUMN claimed_version BIGINT NOT NULL DEFAULT 1;

-- The time that pruning goes by. It follows the clock only in small steps.
ALTER TABLE service ADD COLUMN steady_time BIGINT;

-- The last audit record that was archived, from which the rest of the chain hangs.
ALTER TABLE service ADD COLUMN archived_seq BIGINT NOT NULL DEFAULT 0;
ALTER TABLE service ADD COLUMN archived_hash TEXT NOT NULL DEFAULT '';

-- A credential that takes the place of the node's present one at its first use.
CREATE TABLE next_credentials (
    node TEXT PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    credential TEXT NOT NULL UNIQUE,
    proposed_at BIGINT NOT NULL
);

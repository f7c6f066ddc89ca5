-- As JSON: the newest audit record that the cluster's nodes witness. Heads name it.
ALTER TABLE clusters ADD COLUMN record TEXT;
-- As JSON: the newest lost record that a head has named. A replay must include it to end the halt.
ALTER TABLE clusters ADD COLUMN halted_record TEXT;
-- Whether a replay left changes out, so that the halt lasts until their loss is accepted.
ALTER TABLE clusters ADD COLUMN has_loss BIGINT NOT NULL DEFAULT 0;
-- The loss of whatever a head of an earlier epoch shows has been accepted.
ALTER TABLE clusters ADD COLUMN accepted_epoch BIGINT NOT NULL DEFAULT 0;
UPDATE clusters SET accepted_epoch = epoch;
-- As JSON: the latest generation to which the last replay's records can have brought the list.
ALTER TABLE clusters ADD COLUMN replayed_up_to TEXT;

-- The lost records that were replayed after the trail had gone on without them.
CREATE TABLE merged_records (hash TEXT PRIMARY KEY);
INSERT INTO merged_records (hash) SELECT DISTINCT SUBSTR(actor, 10, 64) FROM audit WHERE actor LIKE 'replayed:%';

-- When an operator last accepted a loss. A lost cluster or export from before then halts nothing.
ALTER TABLE service ADD COLUMN settled_at BIGINT NOT NULL DEFAULT 0;

-- The latest time that the service has believed, and how often an operator has set that back.
ALTER TABLE service ADD COLUMN latest_time BIGINT NOT NULL DEFAULT 0;
UPDATE service SET latest_time = COALESCE(steady_time, 0);
ALTER TABLE service ADD COLUMN clock_resets BIGINT NOT NULL DEFAULT 0;

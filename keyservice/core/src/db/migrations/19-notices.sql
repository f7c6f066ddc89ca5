-- The latest generations that concern all of a cluster's nodes, as JSON.
ALTER TABLE clusters ADD COLUMN due TEXT NOT NULL DEFAULT '{}';
-- In a halt, when the lost history was last seen. Whatever was changed after that is not part of it.
ALTER TABLE clusters ADD COLUMN lost_at BIGINT;
UPDATE clusters SET lost_at = halted_at;

-- The latest generation that concerns this node and not all.
ALTER TABLE nodes ADD COLUMN due_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN due_counter BIGINT NOT NULL DEFAULT 0;
-- What its latest report confirmed. Unlike `confirmed`, this can fall.
ALTER TABLE nodes ADD COLUMN enforcing_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN enforcing_counter BIGINT NOT NULL DEFAULT 0;
CREATE INDEX nodes_by_due ON nodes (cluster, due_epoch, due_counter) WHERE due_epoch > 0;

CREATE INDEX marks_in_order ON marks (cluster, epoch, counter);
CREATE INDEX nodes_by_ssh_name ON nodes (cluster, LOWER(name));

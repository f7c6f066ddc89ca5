-- The grants that a node had when it was removed or replaced, and that still matter to it: break-glass
-- grants, and its short grants, whose connections a revocation ends. It is told of no others.
CREATE TABLE kept_grants (
    node TEXT NOT NULL REFERENCES nodes ON DELETE CASCADE,
    fingerprint TEXT NOT NULL,
    grant_id TEXT NOT NULL,
    account TEXT NOT NULL,
    options TEXT,
    nodes TEXT,
    expires_at BIGINT,
    PRIMARY KEY (node, fingerprint, grant_id)
);

-- A node that is removed already has been sent the whole list until now.
INSERT INTO kept_grants (node, fingerprint, grant_id, account, options, nodes, expires_at)
    SELECT n.id, g.fingerprint, g.id, g.account, g.options, g.nodes, g.expires_at
    FROM nodes n JOIN key_covers g ON g.cluster = n.cluster WHERE n.status <> 'active' AND g.break_glass = 1
    UNION ALL
    SELECT n.id, g.fingerprint, g.id, g.account, g.options, g.nodes, g.expires_at
    FROM nodes n JOIN team_covers g ON g.cluster = n.cluster WHERE n.status <> 'active' AND g.break_glass = 1
    UNION ALL
    SELECT n.id, g.fingerprint, g.id, g.account, g.options, g.nodes, g.expires_at
    FROM nodes n JOIN short_grants g ON g.node_id = n.id WHERE n.status <> 'active';

-- Separated by commas.
ALTER TABLE scans ADD COLUMN refused_key_types TEXT NOT NULL DEFAULT '';

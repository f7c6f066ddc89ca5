-- The newest list that was signed for the node, which it may hold without having said so.
ALTER TABLE nodes ADD COLUMN signed_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN signed_counter BIGINT NOT NULL DEFAULT 0;
UPDATE nodes SET signed_epoch = (SELECT c.epoch FROM clusters c WHERE c.name = nodes.cluster),
    signed_counter = (SELECT c.counter FROM clusters c WHERE c.name = nodes.cluster)
    WHERE lease > created_at;
-- When the machine was declared destroyed, or said that it was being powered off.
ALTER TABLE nodes ADD COLUMN gone_at BIGINT;
ALTER TABLE nodes ADD COLUMN records_logins BIGINT;
ALTER TABLE nodes ADD COLUMN ends_connections BIGINT;
-- The newest list that it confirmed without saying that it cannot end connections.
ALTER TABLE nodes ADD COLUMN enforced_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN enforced_counter BIGINT NOT NULL DEFAULT 0;
UPDATE nodes SET enforced_epoch = confirmed_epoch, enforced_counter = confirmed_counter;
-- When it last said that its sshd, although wired, records no logins.
ALTER TABLE nodes ADD COLUMN unrecorded_at BIGINT;

-- What a node's heads said of it before the generation `until`.
CREATE TABLE node_versions (
    node TEXT NOT NULL REFERENCES nodes ON DELETE CASCADE,
    until_epoch BIGINT NOT NULL,
    until_counter BIGINT NOT NULL,
    labels TEXT NOT NULL,
    status TEXT NOT NULL,
    PRIMARY KEY (node, until_epoch, until_counter)
);
-- A removed node that lags may not have heard of its removal.
INSERT INTO node_versions (node, until_epoch, until_counter, labels, status)
    SELECT n.id, c.epoch, c.counter, n.labels, 'active' FROM nodes n JOIN clusters c ON c.name = n.cluster
    WHERE n.status <> 'active' AND (n.epoch, n.counter) < (c.epoch, c.counter);

-- For each of the key's grants, as JSON, the generation since which the list has admitted it.
ALTER TABLE listed_keys ADD COLUMN since TEXT NOT NULL DEFAULT '{}';

-- A grant that admitted a key from the generation `since` up to, but not in, `until`.
CREATE TABLE ended_grants (
    seq BIGINT PRIMARY KEY,
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    public_key TEXT NOT NULL,
    account TEXT NOT NULL,
    options TEXT,
    nodes TEXT,
    expires_at BIGINT,
    break_glass BIGINT NOT NULL,
    person TEXT,
    since_epoch BIGINT NOT NULL,
    since_counter BIGINT NOT NULL,
    until_epoch BIGINT NOT NULL,
    until_counter BIGINT NOT NULL,
    ended_at BIGINT NOT NULL
);
CREATE INDEX ended_grants_in_order ON ended_grants (cluster, seq);
CREATE INDEX ended_grants_by_key ON ended_grants (fingerprint);

-- As JSON. Null if the node may have others.
ALTER TABLE scans ADD COLUMN accounts TEXT;
-- Whether the node's KRL holds the scan's revoked keys, however many newer revocations there are.
ALTER TABLE scans ADD COLUMN pins_krl BIGINT NOT NULL DEFAULT 0;

-- The line's `expiry-time`, in the latest zone if it names none.
ALTER TABLE strays ADD COLUMN expires_at BIGINT;

ALTER TABLE revocations ADD COLUMN meant_for_all BIGINT NOT NULL DEFAULT 0;
CREATE INDEX revocations_meant_for_all ON revocations (seq) WHERE meant_for_all = 1;

-- The key that signed in to request the login's short grant.
ALTER TABLE logins ADD COLUMN by_key TEXT;
UPDATE logins SET by_key = (SELECT s.by_key FROM short_grants s WHERE s.id = logins.grant_id AND s.bot IS NULL)
    WHERE SUBSTR(grant_id, 1, 2) = 's_';
CREATE INDEX logins_by_sign_in_key ON logins (by_key, seq) WHERE by_key IS NOT NULL;
CREATE INDEX logins_open ON logins (cluster, seq) WHERE ended_at IS NULL;
CREATE INDEX logins_certified ON logins (fingerprint, authority) WHERE authority IS NOT NULL;
CREATE INDEX key_grants_by_nodes ON key_grants (cluster, nodes) WHERE nodes IS NOT NULL;

ALTER TABLE members ADD COLUMN created_by TEXT;
UPDATE members SET created_by = 'person:' || by_person;

-- Each holder's last use of a grant to a person, group or bot. It outlasts the login records.
-- `holder` is `person:NAME`, `bot:NAME` or `token:ID`.
CREATE TABLE grant_uses (
    grant_id TEXT NOT NULL REFERENCES team_grants ON DELETE CASCADE,
    holder TEXT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (grant_id, holder)
);
INSERT INTO grant_uses (grant_id, holder, at)
    SELECT g.id, 'person:' || l.person, MAX(l.started_at) FROM logins l JOIN team_grants g ON g.id = l.grant_id
    WHERE l.person IS NOT NULL GROUP BY 1, 2
    UNION ALL
    SELECT g.id, COALESCE('bot:' || s.bot, 'person:' || s.person), MAX(s.created_at)
    FROM short_grants s JOIN team_grants g ON g.id = s.basis WHERE COALESCE(s.bot, s.person) IS NOT NULL GROUP BY 1, 2;

-- The same for the short grants that an operator or admin requested.
CREATE TABLE role_uses (
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    holder TEXT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (cluster, holder)
);
INSERT INTO role_uses (cluster, holder, at)
    SELECT cluster, COALESCE('bot:' || bot, 'token:' || token, 'person:' || person), MAX(created_at) FROM short_grants
    WHERE basis IS NULL AND COALESCE(bot, token, person) IS NOT NULL GROUP BY 1, 2;

-- The clusters whose access was changed by an audit record that belongs to no cluster.
CREATE TABLE audit_clusters (
    cluster TEXT NOT NULL REFERENCES clusters ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    PRIMARY KEY (cluster, seq)
);
-- As much of such a record's detail as a viewer of only some clusters may read.
CREATE TABLE audit_summaries (
    seq BIGINT PRIMARY KEY,
    detail TEXT NOT NULL
);

-- Who may request short grants: each person or bot, for each on-request grant and each role that
-- allows it. With no `cluster`, the role is for all clusters.
CREATE VIEW requesters AS
    SELECT r.seq, r.id, r.cluster, r.group_name, r.bot, r.role, r.options, r.nodes, r.expires_at, r.max_ttl, r.tasks_only,
        p.name AS person, COALESCE(p.seq, 0) AS person_seq,
        CASE WHEN r.role IS NULL THEN COALESCE(r.account, p.login) END AS account
    FROM (
        SELECT seq, id, cluster, person, group_name, bot, CAST(NULL AS TEXT) AS role, account, options, nodes,
            expires_at, max_ttl, tasks_only
        FROM team_grants WHERE max_ttl IS NOT NULL
        UNION ALL
        SELECT seq, id, cluster, person, group_name, bot, role, NULL, NULL, NULL, NULL, NULL, 0
        FROM role_bindings WHERE role <> 'viewer'
    ) AS r
    LEFT JOIN members m ON m.group_name = r.group_name
    LEFT JOIN people p ON p.name = COALESCE(r.person, m.person)
    WHERE p.suspended_at IS NULL AND COALESCE(p.name, r.bot) IS NOT NULL
        AND COALESCE(r.role, r.account, p.login) IS NOT NULL;

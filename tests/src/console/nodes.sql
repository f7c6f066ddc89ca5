-- What a sample's nodes last reported, for SQLite. Of those in `prod`, the fifth has expired, the
-- seventh lags, the ninth is silent and the second has stray keys; and so on through a large fleet.
BEGIN IMMEDIATE;
CREATE TEMP TABLE clock AS SELECT CAST(strftime('%s') AS BIGINT) * 1000 AS now, 86400000 AS day;
CREATE TEMP TABLE hosts (place INTEGER PRIMARY KEY, id UNIQUE);
INSERT INTO hosts (id) SELECT id FROM nodes WHERE cluster = 'prod' ORDER BY seq;

UPDATE nodes SET epoch = c.epoch, counter = c.counter, confirmed_epoch = c.epoch, confirmed_counter = c.counter,
    last_seen = now - nodes.seq % 50 * 1000, lease = now + 7 * day, krl_current = 1, krl_read_by_sshd = 1,
    signed_epoch = c.epoch, signed_counter = c.counter, records_logins = 1, ends_connections = 1,
    helper_version = '0.1.0', created_at = now - 60 * day
FROM clusters c, clock WHERE c.name = nodes.cluster;
UPDATE nodes SET counter = counter - 1, confirmed_counter = counter - 1
WHERE id IN (SELECT id FROM hosts WHERE place % 25 = 7 OR place % 50 = 9 OR place % 200 = 5);
UPDATE nodes SET last_seen = last_seen - day, lease = lease - day FROM clock
WHERE id IN (SELECT id FROM hosts WHERE place % 50 = 9);
UPDATE nodes SET last_seen = last_seen - 9 * day, lease = lease - 9 * day FROM clock
WHERE id IN (SELECT id FROM hosts WHERE place % 200 = 5);

DELETE FROM strays;
DELETE FROM scans;
INSERT INTO scans (node, scanned_at, wired, reads_krl, gaps) SELECT id, now - 5 * 3600000, 1, 1, '' FROM nodes, clock;
INSERT INTO strays (node, place, account, fingerprint, line, source, live)
SELECT id, 0, 'root', (SELECT fingerprint FROM revocations WHERE fingerprint IS NOT NULL), NULL,
    '/root/.ssh/authorized_keys:1', place % 100 = 2
FROM hosts;
INSERT INTO strays (node, place, account, fingerprint, line, source, live)
SELECT id, 1, 'core', (SELECT fingerprint FROM person_keys WHERE person = 'ann'), NULL,
    '/home/core/.ssh/authorized_keys:3', 1
FROM hosts WHERE place % 100 = 2;
COMMIT;

-- A sample's past, for SQLite: a month of logins, and some keys that nobody has used for long.
BEGIN IMMEDIATE;
CREATE TEMP TABLE clock AS SELECT CAST(strftime('%s') AS BIGINT) * 1000 AS now, 86400000 AS day;
CREATE TEMP TABLE hosts (place INTEGER PRIMARY KEY, id);
INSERT INTO hosts (id) SELECT id FROM nodes WHERE cluster = 'prod' ORDER BY seq;
CREATE TEMP TABLE ways (place INTEGER PRIMARY KEY, id, account, fingerprint, person);
INSERT INTO ways (id, account, fingerprint, person)
    SELECT id, account, fingerprint, person FROM team_covers WHERE cluster = 'prod' ORDER BY seq LIMIT 7;

-- Ten for each node and no fewer than 400, with few at weekends.
WITH RECURSIVE
    size (logins) AS (SELECT MAX(400, 10 * COUNT(*)) FROM hosts),
    numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers, size WHERE n < logins),
    times AS (SELECT n, logins, now - (logins - n + 1) * 30 * day / logins AS at, day FROM numbers, size, clock)
INSERT INTO logins (node, id, seq, cluster, account, fingerprint, grant_id, person, source, started_at, ended_at)
SELECT h.id, 'l' || n, (SELECT seq FROM service) + n, 'prod', account, fingerprint, w.id, person,
    '10.0.' || (w.place * 7) || '.' || (w.place * 11), at, CASE WHEN n < logins - 1 THEN at + 60000 END
FROM times
    CROSS JOIN hosts h ON h.place = n % (SELECT MAX(place) FROM hosts) + 1
    CROSS JOIN ways w ON w.place = n % (SELECT MAX(place) FROM ways) + 1
WHERE n > logins - 3 OR n * 37 % 100 < CASE WHEN at / day % 7 IN (2, 3) THEN 15 ELSE 55 + at / day * 17 % 45 END;
UPDATE service SET seq = (SELECT MAX(seq) FROM logins);

UPDATE team_grants SET last_used_at = (SELECT MAX(started_at) FROM logins) WHERE id IN (SELECT id FROM ways);
UPDATE key_grants SET last_used_at = (SELECT now - seq % 5 * day - 3600000 FROM clock) WHERE account IN ('deploy', 'backup');
UPDATE key_grants SET created_at = (SELECT now - 200 * day FROM clock) WHERE note = 'old desktop';
COMMIT;

-- No foreign key names a bot: a backup is loaded in the order in which the tables were made.
CREATE TABLE bots (
    name TEXT PRIMARY KEY,
    seq BIGINT NOT NULL UNIQUE,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL
);
ALTER TABLE role_bindings ADD COLUMN bot TEXT;
ALTER TABLE team_grants ADD COLUMN bot TEXT;
ALTER TABLE short_grants ADD COLUMN bot TEXT;
ALTER TABLE logins ADD COLUMN bot TEXT;
-- By the service's clock. A receipt leaves out the connections that an earlier ban of the key ended.
ALTER TABLE logins ADD COLUMN cut_reported_at BIGINT;
CREATE INDEX role_bindings_by_bot ON role_bindings (bot) WHERE bot IS NOT NULL;
CREATE INDEX team_grants_by_bot ON team_grants (bot, cluster) WHERE bot IS NOT NULL;
CREATE INDEX short_grants_by_token ON short_grants (token) WHERE token IS NOT NULL;
CREATE INDEX short_grants_by_maker ON short_grants (by_person) WHERE by_person IS NOT NULL;
CREATE INDEX logins_by_bot ON logins (bot, seq) WHERE bot IS NOT NULL;
CREATE INDEX key_grants_by_making_person ON key_grants (by_person) WHERE by_person IS NOT NULL;
CREATE INDEX strays_by_account ON strays (account) WHERE live = 1;
CREATE INDEX audit_of_new_clusters ON audit (cluster, seq) WHERE action = 'cluster.create';

DROP VIEW key_covers;
CREATE VIEW key_covers AS
    SELECT seq, id, cluster, fingerprint, public_key, account, options, nodes, expires_at,
        break_glass, person, 'key' AS via, CAST(NULL AS TEXT) AS group_name, CAST(NULL AS TEXT) AS bot
    FROM key_grants;

DROP VIEW team_covers;
CREATE VIEW team_covers AS
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login) AS account,
        g.options, g.nodes, g.expires_at, g.break_glass, k.person, 'person' AS via, g.group_name, g.bot
    FROM person_keys k JOIN people p ON p.name = k.person JOIN team_grants g ON g.person = k.person
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL
    UNION ALL
    SELECT g.seq, g.id, g.cluster, k.fingerprint, k.public_key, COALESCE(g.account, p.login),
        g.options, g.nodes, g.expires_at, g.break_glass, k.person, 'group', g.group_name, g.bot
    FROM person_keys k JOIN people p ON p.name = k.person JOIN members m ON m.person = k.person
        JOIN team_grants g ON g.group_name = m.group_name
    WHERE p.suspended_at IS NULL AND COALESCE(g.account, p.login) IS NOT NULL AND g.max_ttl IS NULL;

DROP VIEW short_covers;
CREATE VIEW short_covers AS
    SELECT seq, id, cluster, fingerprint, public_key, account, options, nodes, expires_at,
        CAST(0 AS BIGINT) AS break_glass, person,
        CASE WHEN revocation IS NULL THEN 'short' ELSE 'revoked_short' END AS via,
        CAST(NULL AS TEXT) AS group_name, bot
    FROM short_grants WHERE listed + 0 = 1;

-- A token, join token or invitation holds no more than the first of these that it has: the token
-- `by_token`, the `bot`, or the person `by_person`. A bot's own token has the `role` ''.
ALTER TABLE tokens ADD COLUMN by_token TEXT;
ALTER TABLE tokens ADD COLUMN bot TEXT;
ALTER TABLE tokens ADD COLUMN rotated_at BIGINT;
ALTER TABLE join_tokens ADD COLUMN by_token TEXT;
ALTER TABLE join_tokens ADD COLUMN bot TEXT;
ALTER TABLE invitations ADD COLUMN by_token TEXT;
ALTER TABLE invitations ADD COLUMN bot TEXT;
CREATE INDEX tokens_by_token ON tokens (by_token) WHERE by_token IS NOT NULL;
CREATE INDEX join_tokens_by_token ON join_tokens (by_token) WHERE by_token IS NOT NULL;

-- A token's id is the last 18 characters of its name as an actor. A join token whose maker is gone
-- already is not tied to it, so that an upgrade does not stop an autoscaling group.
UPDATE tokens SET by_token = SUBSTR(created_by, LENGTH(created_by) - 17) WHERE created_by LIKE 'token:%';
UPDATE invitations SET by_token = SUBSTR(created_by, LENGTH(created_by) - 17) WHERE created_by LIKE 'token:%';
UPDATE join_tokens SET by_token = SUBSTR(created_by, LENGTH(created_by) - 17)
    WHERE created_by LIKE 'token:%' AND SUBSTR(created_by, LENGTH(created_by) - 17) IN (SELECT id FROM tokens);

-- What a leaver made must not come back with a new person of the same name. No token has the id 'ended'.
CREATE VIEW last_fresh_starts AS
    SELECT name, seq FROM people
    UNION ALL SELECT person, seq FROM revocations WHERE person IS NOT NULL AND cluster IS NULL AND lifted_at IS NULL;
UPDATE tokens SET by_token = 'ended' WHERE by_token IS NULL AND (by_person NOT IN (SELECT name FROM people)
    AND by_person IS NOT NULL OR seq < (SELECT MAX(s.seq) FROM last_fresh_starts s WHERE s.name = by_person));
UPDATE join_tokens SET by_token = 'ended' WHERE by_token IS NULL AND (by_person NOT IN (SELECT name FROM people)
    AND by_person IS NOT NULL OR seq < (SELECT MAX(s.seq) FROM last_fresh_starts s WHERE s.name = by_person));
UPDATE invitations SET by_token = 'ended' WHERE by_token IS NULL AND (by_person NOT IN (SELECT name FROM people)
    AND by_person IS NOT NULL OR seq < (SELECT MAX(s.seq) FROM last_fresh_starts s WHERE s.name = by_person));
DROP VIEW last_fresh_starts;

ALTER TABLE revocations ADD COLUMN kind TEXT NOT NULL DEFAULT 'revocation';
-- With no `cluster`: whether it holds in the clusters of its marks, and not in all.
ALTER TABLE revocations ADD COLUMN in_several BIGINT NOT NULL DEFAULT 0;
ALTER TABLE revocations ADD COLUMN binds_person BIGINT NOT NULL DEFAULT 0;
ALTER TABLE revocations ADD COLUMN own_account TEXT;
-- The digest of the credential that made it, which may read the receipt even once it has ended.
ALTER TABLE revocations ADD COLUMN made_with TEXT;
CREATE INDEX revocations_binding ON revocations (person) WHERE binds_person = 1;

-- Someone whom an admin has resumed or added anew is back, and stays so.
UPDATE revocations SET binds_person = 1 WHERE person IS NOT NULL AND lifted_at IS NULL
    AND (cluster IS NOT NULL OR NOT EXISTS (SELECT 1 FROM people p
        WHERE p.name = person AND COALESCE(p.suspended_at > revocations.created_at, TRUE)));

-- Whether the key or person had access in the cluster. Only then do its viewers see the revocation.
ALTER TABLE marks ADD COLUMN had_access BIGINT NOT NULL DEFAULT 0;
UPDATE marks SET had_access = 1 WHERE EXISTS (
    SELECT 1 FROM bans b JOIN listed_keys k ON k.fingerprint = b.fingerprint
    WHERE b.revocation = marks.revocation AND k.cluster = marks.cluster);

-- Every way in which a person's name or login has been written. The engines disagree on lower case
-- outside ASCII, so the service folds it.
CREATE TABLE spellings (spelling TEXT PRIMARY KEY, folded TEXT NOT NULL);
CREATE INDEX spellings_by_folded ON spellings (folded);
CREATE INDEX people_by_login ON people (login);

-- Set until the service has done the part of an upgrade that SQL cannot.
ALTER TABLE service ADD COLUMN upgrade_due BIGINT NOT NULL DEFAULT 0;
UPDATE service SET upgrade_due = 1;

-- A browser's sign-in, or the link that becomes one. It holds no right of its own: it names the
-- token or the sign-in that it acts as, and goes with it.
CREATE TABLE console_sign_ins (
    secret TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    is_link BIGINT NOT NULL,
    token TEXT REFERENCES tokens ON DELETE CASCADE,
    sign_in TEXT REFERENCES sign_ins ON DELETE CASCADE,
    expires_at BIGINT NOT NULL
);
CREATE INDEX console_sign_ins_by_token ON console_sign_ins (token);
CREATE INDEX console_sign_ins_by_sign_in ON console_sign_ins (sign_in);

-- Each of the console's lists reads one page of an index. The first is on an expression, so that
-- SQLite never prefers it for a query that also names a key.
CREATE INDEX key_grants_by_account ON key_grants (cluster, (account || ''), seq);
CREATE INDEX key_grants_by_use ON key_grants (cluster, (COALESCE(last_used_at, created_at)), seq);
CREATE INDEX key_grants_by_end ON key_grants (cluster, expires_at, seq) WHERE expires_at IS NOT NULL;

DROP INDEX logins_by_key;
DROP INDEX logins_by_authority;
CREATE INDEX logins_by_key ON logins (fingerprint, seq);
CREATE INDEX logins_by_authority ON logins (authority, seq) WHERE authority IS NOT NULL;
CREATE INDEX logins_by_person ON logins (person, seq) WHERE person IS NOT NULL;
CREATE INDEX logins_in_order ON logins (cluster, seq);

CREATE INDEX strays_by_key ON strays (fingerprint);
CREATE INDEX strays_live ON strays (node) WHERE live = 1;
CREATE INDEX marks_by_cluster ON marks (cluster, epoch, counter);

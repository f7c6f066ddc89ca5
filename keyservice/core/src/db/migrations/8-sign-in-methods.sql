-- A sign-in says how its person was authenticated, and needs no key. SQLite cannot drop NOT NULL from
-- a column, so the column is replaced.
ALTER TABLE sign_ins ADD COLUMN method TEXT NOT NULL DEFAULT 'key';
ALTER TABLE sign_ins ADD COLUMN by_key TEXT REFERENCES person_keys ON DELETE CASCADE;
UPDATE sign_ins SET by_key = fingerprint;
DROP INDEX sign_ins_by_key;
ALTER TABLE sign_ins DROP COLUMN fingerprint;
CREATE INDEX sign_ins_by_key ON sign_ins (by_key);

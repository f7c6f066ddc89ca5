-- A console form whose change is stored, so that sending it again repeats the answer and not the change.
CREATE TABLE sent_forms (
    id TEXT PRIMARY KEY,
    -- Both are encrypted. They are null until the change has been answered.
    answer TEXT,
    secrets TEXT,
    created_at BIGINT NOT NULL
);

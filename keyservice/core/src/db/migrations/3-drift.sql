-- Each node's latest scan, and the keys that it found.

CREATE TABLE scans (
    node TEXT PRIMARY KEY REFERENCES nodes ON DELETE CASCADE,
    scanned_at BIGINT NOT NULL,
    wired BIGINT NOT NULL,
    reads_krl BIGINT NOT NULL,
    -- One on each line.
    gaps TEXT NOT NULL
);

CREATE TABLE strays (
    node TEXT NOT NULL REFERENCES scans ON DELETE CASCADE,
    place BIGINT NOT NULL,
    account TEXT NOT NULL,
    fingerprint TEXT,
    line TEXT,
    source TEXT NOT NULL,
    live BIGINT NOT NULL,
    PRIMARY KEY (node, place)
);

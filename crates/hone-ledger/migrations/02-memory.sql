-- Where memory is optimized, a winner may be no faster than the best before it, if its peak is lower.

ALTER TABLE optimizations RENAME TO earlier_optimizations;

CREATE TABLE optimizations (
    rung                INTEGER PRIMARY KEY,
    attempt             INTEGER NOT NULL UNIQUE REFERENCES attempts,
    commit_id           TEXT NOT NULL,
    speedup             REAL NOT NULL,
    speedup_low         REAL NOT NULL,
    speedup_high        REAL NOT NULL,
    seconds             REAL NOT NULL,
    speed               TEXT NOT NULL DEFAULT 'faster',
    peak_bytes          INTEGER,
    previous_peak_bytes INTEGER,
    CHECK (speedup_low > 1 OR (peak_bytes < previous_peak_bytes) IS TRUE)
) STRICT;

INSERT INTO optimizations (rung, attempt, commit_id, speedup, speedup_low, speedup_high, seconds)
    SELECT * FROM earlier_optimizations;
DROP TABLE earlier_optimizations;

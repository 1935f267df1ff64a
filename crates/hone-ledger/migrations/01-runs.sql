-- One ledger holds one run. Times are RFC 3339, in UTC.
-- docs/reference/ledgers.md describes each table.

CREATE TABLE run (
    id              TEXT PRIMARY KEY,
    name            TEXT NOT NULL,
    target          TEXT NOT NULL,
    task_hash       TEXT NOT NULL,
    baseline_commit TEXT NOT NULL,
    from_scratch    INTEGER NOT NULL,
    seed            INTEGER NOT NULL,
    started_at      TEXT NOT NULL,
    ended_at        TEXT,
    stopped         TEXT,
    settings        TEXT NOT NULL,
    task            TEXT NOT NULL
) STRICT;

CREATE TABLE environments (
    id          INTEGER PRIMARY KEY,
    opened_at   TEXT NOT NULL,
    setup       TEXT NOT NULL,
    environment TEXT NOT NULL,
    audit       TEXT NOT NULL
) STRICT;
CREATE INDEX environments_by_setup ON environments (setup);

-- Those with the latest one's kind of device, driver and tools. What was measured in any other is measured again.
CREATE VIEW current_environments AS
    SELECT id FROM environments WHERE setup = (SELECT setup FROM environments ORDER BY id DESC LIMIT 1);

CREATE TABLE rivals (
    name        TEXT NOT NULL,
    environment INTEGER NOT NULL REFERENCES environments,
    verdict     TEXT NOT NULL
) STRICT;

CREATE TABLE rounds (
    number    INTEGER PRIMARY KEY,
    proposer  TEXT NOT NULL,
    direction TEXT,
    parent    INTEGER REFERENCES attempts,
    opened_at TEXT NOT NULL,
    closed_at TEXT,
    tunings   TEXT NOT NULL DEFAULT '[]'
) STRICT;
CREATE INDEX rounds_by_closing ON rounds (closed_at);
CREATE INDEX rounds_by_direction ON rounds (direction);

CREATE TABLE attempts (
    number        INTEGER PRIMARY KEY,
    round         INTEGER REFERENCES rounds,
    proposer      TEXT NOT NULL,
    hypothesis    TEXT NOT NULL,
    commit_id     TEXT NOT NULL,
    parent_commit TEXT NOT NULL,
    main_file     TEXT NOT NULL,
    source_hash   TEXT NOT NULL,
    untuned_hash  TEXT,
    probe         INTEGER NOT NULL,
    created_at    TEXT NOT NULL,
    verdict       TEXT NOT NULL DEFAULT 'pending',
    reason        TEXT,
    speed         TEXT,
    speedup       REAL,
    speedup_low   REAL,
    speedup_high  REAL,
    seconds       REAL,
    over_baseline REAL,
    environment   INTEGER REFERENCES environments,
    code_hash     TEXT,
    review        TEXT,
    objection     TEXT,
    -- The sums of its model calls. One unknown price makes the dollars unknown.
    usd           REAL DEFAULT 0,
    input_tokens  INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX attempts_by_source ON attempts (source_hash);
CREATE INDEX attempts_by_untuned_source ON attempts (untuned_hash);
CREATE INDEX attempts_by_round ON attempts (round);
CREATE INDEX attempts_by_gain ON attempts (over_baseline) WHERE verdict = 'correct' AND objection IS NULL;
CREATE INDEX attempts_timed ON attempts (number) WHERE verdict = 'correct' AND seconds NOT NULL;
CREATE INDEX attempts_pending ON attempts (number) WHERE verdict = 'pending';

CREATE TABLE judgements (
    id             INTEGER PRIMARY KEY,
    attempt        INTEGER NOT NULL REFERENCES attempts,
    purpose        TEXT NOT NULL,
    against_commit TEXT NOT NULL,
    environment    INTEGER NOT NULL REFERENCES environments,
    job_hash       TEXT NOT NULL,
    judged_at      TEXT NOT NULL,
    verdict        TEXT NOT NULL
) STRICT;
CREATE INDEX judgements_by_attempt ON judgements (attempt);

CREATE TABLE optimizations (
    rung         INTEGER PRIMARY KEY,
    attempt      INTEGER NOT NULL UNIQUE REFERENCES attempts,
    commit_id    TEXT NOT NULL,
    speedup      REAL NOT NULL,
    speedup_low  REAL NOT NULL CHECK (speedup_low > 1),
    speedup_high REAL NOT NULL,
    seconds      REAL NOT NULL
) STRICT;

CREATE TABLE trials (
    id          INTEGER PRIMARY KEY,
    round       INTEGER REFERENCES rounds,
    environment INTEGER NOT NULL REFERENCES environments,
    kernel_hash TEXT NOT NULL,
    setting     TEXT NOT NULL,
    blocks      INTEGER NOT NULL,
    seconds     REAL,
    failure     TEXT,
    reason      TEXT
) STRICT;
CREATE INDEX trials_by_kernel ON trials (kernel_hash);

CREATE TABLE model_calls (
    id            INTEGER PRIMARY KEY,
    round         INTEGER REFERENCES rounds,
    attempt       INTEGER REFERENCES attempts,
    purpose       TEXT NOT NULL,
    about         TEXT,
    model         TEXT NOT NULL,
    state         TEXT NOT NULL,
    called_at     TEXT NOT NULL,
    input_tokens  INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    usd           REAL,
    instructions  TEXT,
    sent          TEXT NOT NULL,
    reply         TEXT
) STRICT;
CREATE INDEX model_calls_by_attempt ON model_calls (attempt);
CREATE INDEX model_calls_by_round ON model_calls (round);
CREATE INDEX model_calls_by_subject ON model_calls (about) WHERE about NOT NULL;
CREATE INDEX model_calls_open ON model_calls (id) WHERE state = 'open';

-- The sums of model_calls, which are needed before every call.
CREATE TABLE spend (
    usd           REAL NOT NULL,
    unpriced      INTEGER NOT NULL,
    input_tokens  INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL
) STRICT;
INSERT INTO spend VALUES (0, 0, 0, 0);
CREATE TRIGGER spend_on_opening AFTER INSERT ON model_calls BEGIN
    UPDATE spend SET usd = round(usd + coalesce(new.usd, 0), 10), unpriced = unpriced + (new.usd IS NULL),
                     input_tokens = input_tokens + new.input_tokens, output_tokens = output_tokens + new.output_tokens;
END;
CREATE TRIGGER spend_on_closing AFTER UPDATE OF usd, input_tokens, output_tokens ON model_calls BEGIN
    UPDATE spend SET usd = max(0, round(usd + coalesce(new.usd, 0) - coalesce(old.usd, 0), 10)),
                     unpriced = unpriced + (new.usd IS NULL) - (old.usd IS NULL),
                     input_tokens = input_tokens + new.input_tokens - old.input_tokens,
                     output_tokens = output_tokens + new.output_tokens - old.output_tokens;
END;

CREATE TRIGGER attempts_cost AFTER UPDATE ON model_calls WHEN new.attempt NOT NULL BEGIN
    UPDATE attempts SET (usd, input_tokens, output_tokens) =
        (SELECT iif(count(m.usd) = count(*), total(m.usd), NULL), sum(m.input_tokens), sum(m.output_tokens)
         FROM model_calls m WHERE m.attempt = new.attempt)
    WHERE number = new.attempt;
END;

CREATE TABLE profiles (
    id          INTEGER PRIMARY KEY,
    source_hash TEXT NOT NULL,
    environment INTEGER NOT NULL REFERENCES environments,
    counted     INTEGER NOT NULL,
    profile     TEXT NOT NULL,
    report      TEXT
) STRICT;
CREATE INDEX profiles_by_source ON profiles (source_hash);

CREATE TABLE expansions (
    number      INTEGER PRIMARY KEY,
    after_round INTEGER NOT NULL,
    wanted      INTEGER NOT NULL,
    only_listed INTEGER NOT NULL,
    opened_at   TEXT NOT NULL,
    closed_at   TEXT,
    shortfall   TEXT
) STRICT;

CREATE TABLE sources (
    id         INTEGER PRIMARY KEY,
    key        TEXT NOT NULL,
    kind       TEXT NOT NULL,
    code       INTEGER NOT NULL,
    title      TEXT NOT NULL,
    expansion  INTEGER REFERENCES expansions,
    stage      TEXT,
    repository TEXT,
    pr         INTEGER,
    commit_id  TEXT,
    path       TEXT,
    symbol     TEXT,
    url        TEXT,
    licence    TEXT,
    notice     TEXT,
    may_copy   INTEGER NOT NULL,
    read_at    TEXT,
    hypothesis TEXT,
    gain       REAL,
    note       TEXT,
    marks      BLOB
) STRICT;
CREATE INDEX sources_by_key ON sources (key COLLATE NOCASE);
CREATE INDEX sources_by_expansion ON sources (expansion);

CREATE TABLE ideas (
    attempt INTEGER NOT NULL REFERENCES attempts,
    source  INTEGER NOT NULL REFERENCES sources,
    files   TEXT NOT NULL,
    delta   TEXT,
    PRIMARY KEY (attempt, source)
) STRICT;

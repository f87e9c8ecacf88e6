-- What only PostgreSQL needs, because several processes share it. A backup
-- takes every table whose name does not start with shared_.

CREATE TABLE shared_format (format BIGINT NOT NULL);
INSERT INTO shared_format VALUES (0);

-- A file's row is written once all the chunks of its upload are there.
CREATE TABLE shared_files (
    sha256 TEXT PRIMARY KEY,
    size   BIGINT NOT NULL,
    upload TEXT NOT NULL,
    stored TIMESTAMPTZ NOT NULL DEFAULT now()
);
CREATE TABLE shared_chunks (
    upload TEXT NOT NULL,
    start  BIGINT NOT NULL,
    bytes  BYTEA NOT NULL,
    stored TIMESTAMPTZ NOT NULL DEFAULT now(),
    PRIMARY KEY (upload, start)
);
-- Images are compressed already.
ALTER TABLE shared_chunks ALTER bytes SET STORAGE EXTERNAL;

-- Messages between processes that are too long for a notification.
CREATE UNLOGGED TABLE shared_notes (
    id     TEXT PRIMARY KEY,
    body   TEXT NOT NULL,
    stored TIMESTAMPTZ NOT NULL DEFAULT now()
);

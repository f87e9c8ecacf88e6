-- Never trimmed. `kind` ends in a dot, so that a prefix matches whole words.
-- `node` and `name` are the node's id and its name at the time, or ''.
CREATE TABLE audit (
    id    BIGINT PRIMARY KEY,
    at    BIGINT NOT NULL,
    actor TEXT NOT NULL,
    kind  TEXT NOT NULL,
    node  TEXT NOT NULL,
    name  TEXT NOT NULL,
    body  TEXT NOT NULL
);

-- What DNS needs of each node, and the revision at which that last changed.
CREATE TABLE names (node TEXT PRIMARY KEY, revision BIGINT NOT NULL, body TEXT NOT NULL);
CREATE INDEX names_by_revision ON names (revision);
CREATE INDEX nodes_by_revision ON nodes (revision);
CREATE INDEX departures_by_revision ON departures (revision);

-- By rack: its admin addresses.
CREATE TABLE stations (key TEXT PRIMARY KEY, body TEXT NOT NULL);

-- Bodies are the JSON of the model's types; the columns beside them exist to
-- be searched. A node or a departure with the rack '' concerns every rack.

CREATE TABLE settings (key TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE nodes (
    id       TEXT PRIMARY KEY,
    name     TEXT NOT NULL UNIQUE,
    ip       TEXT UNIQUE,
    rack     TEXT NOT NULL,
    state    TEXT NOT NULL,
    revision BIGINT NOT NULL,
    body     TEXT NOT NULL
);
CREATE INDEX nodes_by_rack ON nodes (rack, revision);
CREATE INDEX nodes_by_state ON nodes (state, name);

CREATE TABLE macs (mac TEXT PRIMARY KEY, node TEXT NOT NULL);
CREATE INDEX macs_by_node ON macs (node);

CREATE TABLE plane_ips (ip TEXT PRIMARY KEY, node TEXT NOT NULL);
CREATE INDEX plane_ips_by_node ON plane_ips (node);

-- Nodes that have left a rack's share, so that the rack can be told.
CREATE TABLE departures (
    rack     TEXT NOT NULL,
    node     TEXT NOT NULL,
    revision BIGINT NOT NULL,
    PRIMARY KEY (rack, node)
);
CREATE INDEX departures_by_rack ON departures (rack, revision);

CREATE TABLE images (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE secrets (key TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE racks (key TEXT PRIMARY KEY, body TEXT NOT NULL);
-- By rack: a new token replaces the one before.
CREATE TABLE join_tokens (key TEXT PRIMARY KEY, body TEXT NOT NULL);
-- By the SHA-256 of the token.
CREATE TABLE tokens (key TEXT PRIMARY KEY, body TEXT NOT NULL);
-- By rack and incarnation: the sequence number of the last fact applied.
CREATE TABLE applied (key TEXT PRIMARY KEY, body TEXT NOT NULL);

-- By rack: the incarnation that it last connected as.
CREATE TABLE incarnations (key TEXT PRIMARY KEY, body TEXT NOT NULL);
-- By epoch: the revision at which it ended.
CREATE TABLE epochs (key TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE events (id BIGINT PRIMARY KEY, node TEXT, body TEXT NOT NULL);
CREATE INDEX events_by_node ON events (node, id);

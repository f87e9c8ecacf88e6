-- What a node is found by beside its id, name, MACs and addresses. The first
-- change after this migration fills it.
CREATE TABLE node_keys (key TEXT NOT NULL, node TEXT NOT NULL, PRIMARY KEY (key, node));
CREATE INDEX node_keys_by_node ON node_keys (node);

DROP INDEX nodes_by_revision;
CREATE INDEX nodes_by_revision ON nodes (revision, id);

-- By node: the number of the last abort or protection that named it.
CREATE TABLE stops (node TEXT PRIMARY KEY, number BIGINT NOT NULL);
CREATE INDEX stops_by_number ON stops (number);

-- The latest time in each block of events. Their times are not in order, since a
-- rack that was away tells when things happened.
CREATE TABLE event_blocks (block BIGINT PRIMARY KEY, latest BIGINT NOT NULL);

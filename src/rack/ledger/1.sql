-- Bodies are the JSON of the model's types.

CREATE TABLE settings (key TEXT PRIMARY KEY, body TEXT NOT NULL);

-- Nodes as the region last sent them, without the facts in the outbox.
CREATE TABLE nodes (id TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE outbox (sequence INTEGER PRIMARY KEY, node TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX outbox_by_node ON outbox (node, sequence);

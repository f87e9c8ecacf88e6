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

-- One row for each address, so that no file can give an address twice.
CREATE TABLE lease (
    ip        INTEGER PRIMARY KEY,
    mac       BLOB,
    client_id BLOB,
    expires   INTEGER NOT NULL, -- milliseconds since 1970
    seconds   INTEGER NOT NULL,
    declined  INTEGER NOT NULL,
    stranger  INTEGER NOT NULL,
    CHECK ((mac IS NULL) <> (client_id IS NULL))
) STRICT;

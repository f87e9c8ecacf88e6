-- The region may know a machine by another id than the rack's facts do.
CREATE INDEX outbox_by_mac ON outbox (body ->> 'mac') WHERE body ->> 'mac' IS NOT NULL;
-- The name and addresses of every node of the site, for DNS.
CREATE TABLE names (node TEXT PRIMARY KEY, body TEXT NOT NULL);

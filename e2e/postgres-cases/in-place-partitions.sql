-- Dropping, detaching and attaching partitions writes no row of the others.
-- @before
CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (0) TO (10);
CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM (10) TO (20);
CREATE TABLE events_3 PARTITION OF events FOR VALUES FROM (20) TO (30);
INSERT INTO events VALUES (1), (11), (21);
CREATE TABLE late (id int PRIMARY KEY);
INSERT INTO late VALUES (31);
-- @during
DROP TABLE events_1;
ALTER TABLE events DETACH PARTITION events_3;
ALTER TABLE events ATTACH PARTITION late FOR VALUES FROM (30) TO (40);
-- @kept
SELECT xmin::text FROM events WHERE id = 11;

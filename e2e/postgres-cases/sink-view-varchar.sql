-- The sink has a view on a table, and the source lengthens a varchar.
-- @before
CREATE TABLE people (id int PRIMARY KEY, name varchar(5));
-- @copied
SET ROLE cdc;
CREATE VIEW names AS SELECT name FROM people;
GRANT SELECT ON names TO app;
-- @during
ALTER TABLE people ALTER name TYPE varchar(50);
INSERT INTO people VALUES (1, 'longer than five');
-- @answers
SET ROLE app; SELECT name FROM names; -- longer than five
-- @kept
SELECT relowner::text, relacl::text FROM pg_class WHERE relname = 'names';

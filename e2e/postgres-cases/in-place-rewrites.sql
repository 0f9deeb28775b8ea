-- A rebuilt index, a wider key and a rewrite that changes no value write no row.
-- @before
CREATE TABLE users (id int PRIMARY KEY, email text);
CREATE UNIQUE INDEX users_email ON users (email);
INSERT INTO users VALUES (1, 'a');
CREATE TABLE wide (id int PRIMARY KEY, v text);
INSERT INTO wide VALUES (1, 'a');
-- @during
REINDEX TABLE CONCURRENTLY users;
VACUUM FULL users;
ALTER TABLE wide ALTER id TYPE bigint;
INSERT INTO users VALUES (2, 'b');
INSERT INTO wide VALUES (5000000000, 'b');
-- @kept
SELECT xmin::text FROM users WHERE id = 1;
SELECT 'wide'::regclass::oid::text;

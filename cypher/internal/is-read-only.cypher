// Whether a database is read-only for all users.
// $database (text): the database name
SHOW DATABASES YIELD name, access WHERE name = $database
RETURN all(mode IN collect(access) WHERE mode = 'read-only') AND count(*) > 0 AS is_read_only

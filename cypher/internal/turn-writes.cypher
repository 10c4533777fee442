// Counts the running transactions that kgdb commands started while holding the writer lock.
// $database (text): the database name
SHOW TRANSACTIONS YIELD database, metaData
WHERE database = $database AND metaData.kgdb_turn IS NOT NULL
RETURN count(*) AS running

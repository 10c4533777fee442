// Blocks until an index is populated.
// $name (text): the index name
CALL db.awaitIndex($name, 86400)

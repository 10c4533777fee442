// Acquires the writer lock: the schema lock of an unused label, held until rollback. The transaction
// is never committed, so nothing is stored, and the server releases the lock if the client dies.
CREATE INDEX kgdb_turn FOR (n:KgdbTurn) ON (n.name)

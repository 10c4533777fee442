// Fails if the connection or the transaction is lost.
RETURN 1 AS alive

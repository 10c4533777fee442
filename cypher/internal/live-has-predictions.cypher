// For each non-fact relationship type that kgdb writes, whether such a relationship exists.
RETURN EXISTS { ()-[:PREDICTED]->() } AS PREDICTED,
       EXISTS { ()-[:KGDB_REJECTED]->() } AS KGDB_REJECTED

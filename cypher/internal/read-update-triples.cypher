// The triples that an update added for the given heads, with the update's origin.
// $graph (text): the graph name
// $ids (list): the head ids
UNWIND $ids AS id
MATCH (h:KgdbEntity {graph: $graph, id: id})-[r]->(t:KgdbEntity)
WHERE r.kgdb_update IS NOT NULL AND r.kgdb IS NOT NULL
RETURN id AS head, type(r) AS type, t.id AS tail, r.kgdb_update AS origin

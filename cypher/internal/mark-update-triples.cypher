// Sets or clears, on triples that kgdb wrote, the origin of the update that added them.
// $graph (text): the graph name
// $head (list): the head ids
// $type (list): the relationship types
// $tail (list): the tail ids
// $origin (list): the updates' origins; null clears the property
UNWIND range(0, size($head) - 1) AS i
MATCH (h:KgdbEntity {graph: $graph, id: $head[i]}), (t:KgdbEntity {graph: $graph, id: $tail[i]})
USING INDEX h:KgdbEntity(graph, id) USING INDEX t:KgdbEntity(graph, id)
WITH h, t, i
MATCH (h)-[r {kgdb: true}]->(t) WHERE type(r) = $type[i]
SET r.kgdb_update = $origin[i]
RETURN count(r) AS marked

// Moves facts that kgdb wrote to another split.
// $graph (text): the graph name
// $head (list): the head ids
// $type (list): the relationship types
// $tail (list): the tail ids
// $split (list): the new split of each fact, or null
UNWIND range(0, size($head) - 1) AS i
MATCH (h:KgdbEntity {graph: $graph, id: $head[i]}), (t:KgdbEntity {graph: $graph, id: $tail[i]})
USING INDEX h:KgdbEntity(graph, id) USING INDEX t:KgdbEntity(graph, id)
WITH h, t, i
MATCH (h)-[r {kgdb: true}]->(t) WHERE type(r) = $type[i]
SET r.split = $split[i]

// Removes facts that kgdb wrote. A fact with user-added properties is kept and becomes user-owned.
// $graph (text): the graph name
// $head (list): the head ids
// $type (list): the relationship types
// $tail (list): the tail ids
// $context (list): for RDF, each fact's named graph ('' for the default graph); otherwise null
// $keys (list): the properties that kgdb writes on facts
UNWIND range(0, size($head) - 1) AS i
MATCH (h:KgdbEntity {graph: $graph, id: $head[i]}), (t:KgdbEntity {graph: $graph, id: $tail[i]})
USING INDEX h:KgdbEntity(graph, id) USING INDEX t:KgdbEntity(graph, id)
WITH h, t, i
MATCH (h)-[r {kgdb: true}]->(t) WHERE type(r) = $type[i]
  AND ($context IS NULL OR coalesce(r.named_graph, '') = $context[i])
WITH r, (
{{is-untouched-fact}}) AS untouched
FOREACH (_ IN CASE WHEN NOT untouched THEN [1] END | REMOVE r.kgdb)
FOREACH (_ IN CASE WHEN untouched THEN [1] END | DELETE r)
RETURN count(CASE WHEN untouched THEN 1 END) AS removed,
       count(CASE WHEN NOT untouched THEN 1 END) AS kept

// Each maximal set of concepts that are all subclasses of one another.
// $graph (text): the graph's name
// $subclass_of (relations): relationship types, such as those from hierarchy-relations
// A live graph consists of the nodes of a model published on it; `key` is their id property.
OPTIONAL MATCH (m:KgdbModel {graph: $graph, is_live: true})
WHERE m.id_property IS NOT NULL AND NOT EXISTS { (:KgdbGraph {name: $graph}) }
WITH m ORDER BY m.name LIMIT 1
WITH m.vector_label AS own, m.id_property AS key
CALL (own) {
  MATCH (c:KgdbEntity {graph: $graph}) WHERE c.id IS NOT NULL RETURN c
  UNION ALL
  UNWIND own AS label MATCH (c:$(label)) RETURN c
}
// DISTINCT makes Neo4j use breadth-first search, which visits each node once.
WITH key, c, COLLECT {
  MATCH path = (c)-[*1..]->(a)
  WHERE all(r IN relationships(path) WHERE type(r) IN $subclass_of)
    AND all(n IN nodes(path) WHERE ((n:KgdbEntity AND n.graph = $graph) OR n[key] IS NOT NULL))
  WITH DISTINCT a RETURN a
} AS above
WHERE c IN above
// Two concepts have equal ancestor sets if and only if they are in the same cycle.
WITH COLLECT { UNWIND above AS a RETURN a ORDER BY a } AS above,
     collect(coalesce(c[key], c.id)) AS members
WHERE size(members) > 1
RETURN COLLECT { UNWIND members AS id RETURN id ORDER BY id } AS concepts
ORDER BY concepts

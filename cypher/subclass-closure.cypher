// Each concept that has a superclass, with all its ancestors.
// $graph (text): the graph's name
// $subclass_of (relations): relationship types, such as those from hierarchy-relations
// A live graph consists of the nodes of a model published on it; `key` is their id property.
OPTIONAL MATCH (m:KgdbModel {graph: $graph, is_live: true})
WHERE m.id_property IS NOT NULL AND NOT EXISTS { (:KgdbGraph {name: $graph}) }
WITH m ORDER BY m.name LIMIT 1
WITH m.vector_label AS own, m.id_property AS key, coalesce(m.name_properties, ['name']) AS names
CALL (own) {
  MATCH (c:KgdbEntity {graph: $graph}) WHERE c.id IS NOT NULL RETURN c
  UNION ALL
  UNWIND own AS label MATCH (c:$(label)) RETURN c
}
// DISTINCT makes Neo4j use breadth-first search, which visits each node once.
WITH key, names, c, COLLECT {
  MATCH path = (c)-[*1..]->(a)
  WHERE all(r IN relationships(path) WHERE type(r) IN $subclass_of)
    AND all(n IN nodes(path) WHERE ((n:KgdbEntity AND n.graph = $graph) OR n[key] IS NOT NULL))
  WITH DISTINCT a WHERE a <> c
  RETURN coalesce(a[key], a.id)
} AS superclasses
WHERE superclasses <> []
RETURN coalesce(c[key], c.id) AS id,
       toStringOrNull([p IN names WHERE c[p] IS NOT NULL | c[p]][0]) AS name, superclasses

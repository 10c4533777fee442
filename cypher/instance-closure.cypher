// Each instance, with its stated concepts and all their ancestors.
// $graph (text): the graph's name
// $instance_of (relations): relationship types, such as those from hierarchy-relations
// $subclass_of (relations): relationship types, such as those from hierarchy-relations
// A live graph consists of the nodes of a model published on it; `key` is their id property.
OPTIONAL MATCH (m:KgdbModel {graph: $graph, is_live: true})
WHERE m.id_property IS NOT NULL AND NOT EXISTS { (:KgdbGraph {name: $graph}) }
WITH m ORDER BY m.name LIMIT 1
WITH m.vector_label AS own, m.id_property AS key, coalesce(m.name_properties, ['name']) AS names
CALL (own) {
  MATCH (h:KgdbEntity {graph: $graph}) WHERE h.id IS NOT NULL RETURN h
  UNION ALL
  UNWIND own AS label MATCH (h:$(label)) RETURN h
}
CALL (h, key) {
  MATCH (h)-[r]->(c)
  WHERE type(r) IN $instance_of AND ((c:KgdbEntity AND c.graph = $graph) OR c[key] IS NOT NULL)
  RETURN coalesce(c[key], c.id) AS stated, c
  UNION
  UNWIND labels(h) AS label
  WITH label WHERE 'neo4j:label' IN $instance_of AND NOT label =~ 'Entity|KgdbEntity|Kgdb_.*'
  OPTIONAL MATCH (c:KgdbEntity {graph: $graph, id: ':' + label})
  RETURN ':' + label AS stated, c
}
// Traverse once per concept, not once per instance.
WITH key, names, stated, c, collect(h) AS instances
// DISTINCT makes Neo4j use breadth-first search, which visits each node once.
WITH key, names, instances, [stated] + COLLECT {
  MATCH path = (c)-[*1..]->(a)
  WHERE all(r IN relationships(path) WHERE type(r) IN $subclass_of)
    AND all(n IN nodes(path) WHERE ((n:KgdbEntity AND n.graph = $graph) OR n[key] IS NOT NULL))
  WITH DISTINCT a RETURN coalesce(a[key], a.id)
} AS reached
UNWIND instances AS h
WITH key, names, h, collect(reached) AS lists
RETURN coalesce(h[key], h.id) AS id,
       toStringOrNull([p IN names WHERE h[p] IS NOT NULL | h[p]][0]) AS name,
       COLLECT { UNWIND lists AS list UNWIND list AS concept RETURN DISTINCT concept } AS concepts
ORDER BY id

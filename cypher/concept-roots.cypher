// Concepts with no superclass, and members of cycles with no external superclass.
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
  MATCH (h)-[r]->(t)
  WHERE (type(r) IN $instance_of OR type(r) IN $subclass_of)
    AND ((t:KgdbEntity AND t.graph = $graph) OR t[key] IS NOT NULL)
  UNWIND CASE WHEN type(r) IN $subclass_of THEN [h, t] ELSE [t] END AS c
  RETURN coalesce(c[key], c.id) AS id, c
  UNION ALL
  UNWIND labels(h) AS label
  WITH label WHERE 'neo4j:label' IN $instance_of AND NOT label =~ 'Entity|KgdbEntity|Kgdb_.*'
  OPTIONAL MATCH (c:KgdbEntity {graph: $graph, id: ':' + label})
  RETURN ':' + label AS id, c
}
WITH DISTINCT key, names, id, c
WITH key, names, id, c, COLLECT {
  MATCH path = (c)-[*1..]->(a)
  WHERE all(r IN relationships(path) WHERE type(r) IN $subclass_of)
    AND all(n IN nodes(path) WHERE ((n:KgdbEntity AND n.graph = $graph) OR n[key] IS NOT NULL))
  WITH DISTINCT a RETURN a
} AS above
WHERE above = [] OR c IN above
// Concepts in one cycle have equal ancestor sets. A root cycle has no ancestor outside itself.
WITH key, names, COLLECT { UNWIND above AS a RETURN a ORDER BY a } AS above,
     collect([id, c]) AS members
WHERE size(above) <= size(members)
UNWIND members AS member
WITH names, member[0] AS id, member[1] AS c
RETURN id, toStringOrNull([p IN names WHERE c[p] IS NOT NULL | c[p]][0]) AS name
ORDER BY id

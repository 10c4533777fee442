// The members of the hierarchy. A concept has an instance, a subclass or a superclass.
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
  RETURN coalesce(t[key], t.id) AS tail, t, type(r) IN $subclass_of AS is_subclass
  UNION
  UNWIND labels(h) AS label
  WITH label WHERE 'neo4j:label' IN $instance_of AND NOT label =~ 'Entity|KgdbEntity|Kgdb_.*'
  RETURN ':' + label AS tail, null AS t, false AS is_subclass
}
UNWIND [[coalesce(h[key], h.id), h, is_subclass], [tail, t, true]] AS member
WITH names, member[0] AS id, collect(member[1])[0] AS e, max(member[2]) AS is_concept
RETURN id, toStringOrNull([p IN names WHERE e[p] IS NOT NULL | e[p]][0]) AS name,
       CASE WHEN is_concept THEN 'concept' ELSE 'instance' END AS role
ORDER BY role, id

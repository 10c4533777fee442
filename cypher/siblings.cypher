// The other direct instances or direct subclasses of an entity's parent concepts.
// $graph (text): the graph's name
// $instance_of (relations): relationship types, such as those from hierarchy-relations
// $subclass_of (relations): relationship types, such as those from hierarchy-relations
// $entity (text): the entity's id; `kgdb query` also accepts its name
// A live graph consists of the nodes of a model published on it; `key` is their id property.
OPTIONAL MATCH (m:KgdbModel {graph: $graph, is_live: true})
WHERE m.id_property IS NOT NULL AND NOT EXISTS { (:KgdbGraph {name: $graph}) }
WITH m ORDER BY m.name LIMIT 1
WITH m.vector_label AS own, m.id_property AS key, coalesce(m.name_properties, ['name']) AS names
CALL (own, key) {
  MATCH (e:KgdbEntity {graph: $graph, id: $entity}) RETURN e
  UNION ALL
  UNWIND own AS label MATCH (e:$(label)) WHERE e[key] = $entity RETURN e
}
CALL (e, own, key) {
  UNWIND [['instanceOf', $instance_of], ['subClassOf', $subclass_of]] AS relation
  WITH relation[0] AS kind, relation[1] AS types
  MATCH (e)-[up]->(p)<-[down]-(s)
  WHERE type(up) IN types AND type(down) IN types AND (kind = 'instanceOf' OR NOT p IN [e, s])
    AND all(n IN [p, s] WHERE ((n:KgdbEntity AND n.graph = $graph) OR n[key] IS NOT NULL))
  RETURN s, coalesce(p[key], p.id) AS parent, kind
  UNION
  UNWIND labels(e) AS label
  WITH label WHERE 'neo4j:label' IN $instance_of AND NOT label =~ 'Entity|KgdbEntity|Kgdb_.*'
  WITH label AS shared
  CALL (own) {
    MATCH (s:KgdbEntity {graph: $graph}) WHERE s.id IS NOT NULL RETURN s
    UNION ALL
    UNWIND own AS label MATCH (s:$(label)) RETURN s
  }
  WITH s, shared WHERE shared IN labels(s)
  RETURN s, ':' + shared AS parent, 'instanceOf' AS kind
}
WITH key, names, s, parent, kind WHERE s <> e
RETURN coalesce(s[key], s.id) AS sibling,
       toStringOrNull([p IN names WHERE s[p] IS NOT NULL | s[p]][0]) AS name, parent, kind
ORDER BY sibling, parent, kind

// The stated instanceOf and subClassOf edges. A node's label L is the concept ":L".
// $graph (text): the graph's name
// $instance_of (relations): relationship types, such as those from hierarchy-relations
// $subclass_of (relations): relationship types, such as those from hierarchy-relations
// $split (text, default "all"): train, valid, test or all; an edge without a split is in train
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
  // Parallel relationships count as one fact, in the last of their splits (train, valid, test).
  WITH type(r) AS type, t,
       max(CASE r.split WHEN 'test' THEN 2 WHEN 'valid' THEN 1 ELSE 0 END) AS split
  RETURN type, coalesce(t[key], t.id) AS tail, t, ['train', 'valid', 'test'][split] AS split
  UNION
  UNWIND labels(h) AS label
  WITH label WHERE 'neo4j:label' IN $instance_of AND NOT label =~ 'Entity|KgdbEntity|Kgdb_.*'
  RETURN 'neo4j:label' AS type, ':' + label AS tail, null AS t, 'train' AS split
}
WITH key, names, type, collect([h, tail, t, split]) AS edges
OPTIONAL MATCH (r:KgdbRelation {graph: $graph, type: type}) WHERE r.id IS NOT NULL
UNWIND edges AS edge
WITH key, names, coalesce(r.id, type) AS relation, type, edge[0] AS h, edge[1] AS tail, edge[2] AS t
WHERE $split IN ['all', edge[3]]
RETURN coalesce(h[key], h.id) AS head,
       toStringOrNull([p IN names WHERE h[p] IS NOT NULL | h[p]][0]) AS head_name, relation, tail,
       toStringOrNull([p IN names WHERE t[p] IS NOT NULL | t[p]][0]) AS tail_name,
       CASE WHEN type IN $subclass_of THEN 'subClassOf' ELSE 'instanceOf' END AS kind
ORDER BY head, relation, tail

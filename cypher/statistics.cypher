// A graph's entity, relation and triple counts, split sizes and triples per entity.
// $graph (text): the graph's name
// A live graph consists of the nodes of a model published on it; `key` is their id property.
OPTIONAL MATCH (m:KgdbModel {graph: $graph, is_live: true})
WHERE m.id_property IS NOT NULL AND NOT EXISTS { (:KgdbGraph {name: $graph}) }
WITH m ORDER BY m.name LIMIT 1
WITH m.vector_label AS own, m.id_property AS key
CALL (own) {
  CALL (own) {
    MATCH (e:KgdbEntity {graph: $graph}) WHERE e.id IS NOT NULL RETURN e
    UNION ALL
    UNWIND own AS label MATCH (e:$(label)) RETURN e
  }
  RETURN count(e) AS entities
}
CALL (own, key) {
  CALL (own) {
    MATCH (h:KgdbEntity {graph: $graph}) WHERE h.id IS NOT NULL RETURN h
    UNION ALL
    UNWIND own AS label MATCH (h:$(label)) RETURN h
  }
  // Parallel relationships count as one fact, in the last of their splits (train, valid, test).
  CALL (h, key) {
    MATCH (h)-[r]->(t)
    WHERE ((t:KgdbEntity AND t.graph = $graph) OR t[key] IS NOT NULL)
    RETURN type(r) AS type, t,
           max(CASE r.split WHEN 'test' THEN 2 WHEN 'valid' THEN 1 ELSE 0 END) AS split
  }
  WITH type, split, count(*) AS size
  WHERE type <> 'PREDICTED' AND NOT type STARTS WITH 'KGDB_'
  RETURN collect(DISTINCT type) AS types, sum(size) AS triples,
         sum(CASE split WHEN 1 THEN size ELSE 0 END) AS valid,
         sum(CASE split WHEN 2 THEN size ELSE 0 END) AS test
}
RETURN entities,
       size(types) + COUNT {
         MATCH (r:KgdbRelation {graph: $graph}) WHERE r.id IS NOT NULL AND NOT r.type IN types
       } AS relations,
       triples, triples - valid - test AS train, valid, test,
       CASE entities WHEN 0 THEN 0.0 ELSE toFloat(triples) / entities END AS atpe

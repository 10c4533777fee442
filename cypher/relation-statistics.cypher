// Each relation's training facts, tails per head, heads per tail, and category such as 1-N.
// $graph (text): the graph's name
CALL () {
  // A live graph consists of the nodes of a model published on it; `key` is their id property.
  OPTIONAL MATCH (m:KgdbModel {graph: $graph, is_live: true})
  WHERE m.id_property IS NOT NULL AND NOT EXISTS { (:KgdbGraph {name: $graph}) }
  WITH m ORDER BY m.name LIMIT 1
  WITH m.vector_label AS own, m.id_property AS key
  CALL (own) {
    MATCH (h:KgdbEntity {graph: $graph}) WHERE h.id IS NOT NULL RETURN h
    UNION ALL
    UNWIND own AS label MATCH (h:$(label)) RETURN h
  }
  // Parallel relationships count as one fact, which is held out if any of them is.
  CALL (h, key) {
    MATCH (h)-[r]->(t)
    WHERE ((t:KgdbEntity AND t.graph = $graph) OR t[key] IS NOT NULL)
    WITH type(r) AS type, t, max(coalesce(r.split IN ['valid', 'test'], false)) AS held_out
    RETURN type, CASE WHEN NOT held_out THEN t END AS tail
  }
  WITH type, count(tail) AS triples, count(DISTINCT tail) AS tails,
       count(DISTINCT CASE WHEN tail IS NOT NULL THEN h END) AS heads
  WHERE type <> 'PREDICTED' AND NOT type STARTS WITH 'KGDB_'
  RETURN type, null AS id, triples, heads, tails
  UNION ALL
  MATCH (r:KgdbRelation {graph: $graph}) WHERE r.id IS NOT NULL
  RETURN r.type AS type, r.id AS id, 0 AS triples, 0 AS heads, 0 AS tails
}
WITH type, max(id) AS id, sum(triples) AS triples, sum(heads) AS heads, sum(tails) AS tails
WITH coalesce(id, type) AS relation, triples, heads, tails,
     CASE WHEN triples > 0 THEN toFloat(triples) / heads END AS tph,
     CASE WHEN triples > 0 THEN toFloat(triples) / tails END AS hpt
// Bordes et al. (2013): a side is "many" if it averages at least 1.5 answers per query.
RETURN relation, triples, heads, tails, tph, hpt,
       CASE WHEN hpt >= 1.5 THEN 'N' WHEN hpt < 1.5 THEN '1' END + '-' +
       CASE WHEN tph >= 1.5 THEN 'N' WHEN tph < 1.5 THEN '1' END AS category
ORDER BY relation

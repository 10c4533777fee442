// The times, as text, and the weights that kgdb wrote: one list item per occurrence of a fact.
// $graph (text): the graph name
// $ids (list): the head ids
UNWIND $ids AS id
MATCH (h:KgdbEntity {graph: $graph, id: id})
CALL (h) {
  MATCH (h)-[r:!PREDICTED]->(t:KgdbEntity)
  WHERE (r.kgdb_time IS NOT NULL OR r.kgdb_weight IS NOT NULL)
    AND (r.kgdb IS NOT NULL OR r.kgdb_reviewed IS NOT NULL) AND t.graph = $graph
  // A copied relationship is still one fact.
  RETURN t.id AS tail, type(r) AS relation, collect(r)[0] AS fact
}
WITH id, relation, tail, coalesce(fact.kgdb_times, [fact.kgdb_time]) AS times,
     coalesce(fact.kgdb_weights, [fact.kgdb_weight]) AS weights
UNWIND range(0, CASE WHEN size(times) > size(weights) THEN size(times) ELSE size(weights) END - 1) AS i
// collect() skips nulls.
RETURN relation, collect(id) AS head, collect(tail) AS tail,
       collect(coalesce(toString(times[i]), '')) AS time, collect(coalesce(weights[i], NaN)) AS weight

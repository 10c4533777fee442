// The outgoing relationships of the given entities within their graph, except predictions.
// $graph (text): the graph name
// $ids (list): the head ids
UNWIND $ids AS id
MATCH (h:KgdbEntity {graph: $graph, id: id})
CALL (h) {
  MATCH (h)-[r:!PREDICTED]->(t:KgdbEntity) WHERE t.graph = $graph
  RETURN r, t
}
RETURN type(r) AS type, toStringOrNull(r.named_graph) AS context, r.kgdb IS NOT NULL AS is_ours,
       collect(id) AS head, collect(t.id) AS tail

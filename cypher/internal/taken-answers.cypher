// For each query, the answers that are facts or rejected links; also the names of given entities.
// $model (text): the model name
// $asked (map): queries, each [anchor id, relation, whether to find tails]; ids, whose names to return
// As separate parameters, the lists would cause replanning for each order of magnitude of their size.
MATCH (m:KgdbModel {name: $model})
WITH m, coalesce(m.id_property, 'id') AS id_key, coalesce(m.name_properties, ['name']) AS names
RETURN COLLECT {
  UNWIND $asked.queries AS query
  WITH query[0] AS id, query[1] AS relation, query[2] AS wants_tails
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: relation})
  WITH id, relation, wants_tails, coalesce(r.type, relation) AS type
  RETURN COLLECT {
    {{find-node}}
    UNWIND CASE WHEN wants_tails THEN [
      (e)-[f]->(answer)
      WHERE type(f) = type OR (type(f) = 'KGDB_REJECTED' AND f.kgdb_relation = relation) | answer
    ] ELSE [
      (e)<-[f]-(answer)
      WHERE type(f) = type OR (type(f) = 'KGDB_REJECTED' AND f.kgdb_relation = relation) | answer
    ] END AS answer
    WITH answer WHERE m.is_live OR (answer:KgdbEntity AND answer.graph = m.graph)
    // Without vectors, only links and reviews store the ids of a live graph's nodes.
    RETURN CASE WHEN m.is_live IS NULL OR m.id_property IS NOT NULL THEN answer[id_key] ELSE [
      (answer)-[link]-() WHERE link.kgdb_head IS NOT NULL
      | CASE startNode(link) WHEN answer THEN link.kgdb_head ELSE link.kgdb_tail END
    ][0] END
  }
} AS answers, COLLECT {
  UNWIND $asked.ids AS id
  {{find-node}}
  RETURN [id, toStringOrNull([key IN names WHERE e[key] IS NOT NULL | e[key]][0])]
} AS named

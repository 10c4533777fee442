// The top new answers for an entity and relation, scored live from stored vectors.
// A model that has stored links only returns no rows: see live_completion in the query `models`.
// $model (text): the published model's name
// $entity (text): the entity's id; `kgdb query` also accepts its name
// $relation (text): the relation's id; `kgdb query` also accepts its name
// $side (side, default "tail"): the side to predict, head or tail
// $limit (integer, default 10): the maximum number of answers
// $candidates (integer, default 100): extra candidates to score; the entity count gives exact results
MATCH (m:KgdbModel {name: $model})
WITH m, $entity AS id
CALL (m, id) {
  WITH * WHERE m.is_live IS NULL
  MATCH (e:KgdbEntity {graph: m.graph, id: id})
  RETURN e
  UNION ALL
  // Live graphs store the id on the node, in a full-text index, which a query can select by name.
  WITH * WHERE m.id_index IS NOT NULL
  WITH m, '"' + replace(replace(id, '\\', '\\\\'), '"', '\\"') + '"' AS phrase
  CALL db.index.fulltext.queryNodes(m.id_index, phrase) YIELD node AS e
  RETURN e
  UNION ALL
  // Without that index, scan the nodes. Without vectors, only links and reviews store the ids.
  UNWIND CASE WHEN m.is_live AND m.id_index IS NULL THEN [coalesce(m.vector_label, [])] END AS label
  MATCH (e:$(label))
  WHERE CASE WHEN m.id_property IS NOT NULL THEN e[m.id_property] = id
        ELSE EXISTS { (e)-[{kgdb_head: id}]->() } OR EXISTS { (e)<-[{kgdb_tail: id}]-() } END
  RETURN e
}
WITH m, e WHERE m.vector_label IN labels(e) AND m.operator <> 'none'
MATCH (own:KgdbModelRelation {model: $model, generation: m.generation, relation: $relation})
// To predict heads, use the inverse relation if the model has one; otherwise invert the operator.
WITH m, e, e[m.vector_property] AS a,
     coalesce(CASE $side WHEN 'head' THEN own.inverse_vector END, own.vector) AS r,
     CASE WHEN $side = 'head' AND own.inverse_vector IS NULL THEN -1 ELSE 1 END AS sign
// Each pair of adjacent floats is the real and imaginary part of one complex number.
WITH m, e, a, sign, CASE m.operator
  WHEN 'rotate' THEN [i IN range(0, size(a) - 1) | CASE i % 2 WHEN 0 THEN cos(r[i / 2]) ELSE sin(r[i / 2]) END]
  ELSE r
END AS r
WITH m, e, [i IN range(0, size(a) - 1) | CASE
  WHEN m.operator = 'add' THEN a[i] + sign * r[i]
  WHEN m.operator = 'multiply' THEN a[i] * r[i]
  WHEN i % 2 = 0 THEN a[i] * r[i] - sign * a[i + 1] * r[i + 1]
  ELSE a[i] * r[i - 1] + sign * a[i - 1] * r[i]
END] AS q
OPTIONAL MATCH (known:KgdbRelation {graph: m.graph, id: $relation})
WITH m, e, q, coalesce(known.type, $relation) AS type
WITH m, q, COLLECT {
  MATCH (e)-[f]-(answer)
  WHERE (type(f) = type OR (f:KGDB_REJECTED AND f.kgdb_relation = $relation))
    AND e = CASE $side WHEN 'tail' THEN startNode(f) ELSE endNode(f) END
  RETURN answer
} AS taken
// The index supports only cosine and Euclidean distance, so it only retrieves candidates.
WITH m, q, taken, $limit + $candidates + size(taken) AS wanted
WITH m, q, taken, wanted, m.vector_index IS NOT NULL AND wanted < m.vectors
     AND (m.similarity = 'euclidean' OR any(x IN q WHERE x <> 0)) AS by_index
CALL (m, q, taken, wanted, by_index) {
  WITH * WHERE by_index
  CALL db.index.vector.queryNodes(m.vector_index, wanted, q) YIELD node
  WITH node WHERE NOT node IN taken
  RETURN node LIMIT $limit + $candidates
  UNION ALL
  UNWIND CASE WHEN NOT by_index THEN [m.vector_label] END AS label
  MATCH (node:$(label)) WHERE NOT node IN taken
  RETURN node
}
WITH m, q, node, node[m.vector_property] AS x
WITH m, node, CASE m.comparator
  WHEN 'dot' THEN reduce(sum = 0.0, i IN range(0, size(q) - 1) | sum + q[i] * x[i])
  WHEN 'l1' THEN -reduce(sum = 0.0, i IN range(0, size(q) - 1) | sum + abs(q[i] - x[i]))
  WHEN 'l2' THEN -sqrt(reduce(sum = 0.0, i IN range(0, size(q) - 1) | sum + (q[i] - x[i]) ^ 2))
  WHEN 'modulus' THEN -reduce(sum = 0.0, i IN range(0, size(q) - 1, 2) |
                              sum + sqrt((q[i] - x[i]) ^ 2 + (q[i + 1] - x[i + 1]) ^ 2))
END AS score
WITH m, node, node[coalesce(m.id_property, 'id')] AS id, coalesce(m.name_properties, ['name']) AS names,
     CASE WHEN m.squared THEN -(score ^ 2) ELSE score END AS score
ORDER BY score DESC, id LIMIT $limit
OPTIONAL MATCH (own:KgdbModelRelation {model: $model, generation: m.generation, relation: $relation})
RETURN id, toStringOrNull([key IN names WHERE node[key] IS NOT NULL | node[key]][0]) AS name, score,
       CASE own.method WHEN 'chance' THEN 'no better than chance in the backtest'
       ELSE 'worse than ' + own.method + ' in the backtest' END AS caveat
ORDER BY score DESC, id

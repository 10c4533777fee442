// A sample of a model's entity vectors.
// $model (text): the published model's name
// $limit (integer, default 5): the maximum number of entities
MATCH (m:KgdbModel {name: $model}) WHERE m.vector_property IS NOT NULL
CALL (m) {
  WITH * WHERE m.id_property IS NULL
  MATCH (e:KgdbEntity {graph: m.graph})
  WHERE e.id IS NOT NULL AND m.vector_label IN labels(e)
  RETURN e, e.id AS id ORDER BY e.graph, e.id LIMIT $limit
  UNION ALL
  // Live graphs store the id on the node. A WHERE clause might be evaluated only after the scan.
  UNWIND CASE WHEN m.id_property IS NOT NULL THEN [m.vector_label] END AS label
  MATCH (e:$(label))
  RETURN e, e[m.id_property] AS id LIMIT $limit
}
WITH m, e, id, coalesce(m.name_properties, ['name']) AS names
RETURN id, toStringOrNull([key IN names WHERE e[key] IS NOT NULL | e[key]][0]) AS name,
       e[m.vector_property] AS vector
ORDER BY id

// Entities whose id or name contains a text, ignoring case. Exact and short names first.
// $model (text): the published model's name
// $text (text): the substring to search for
// $limit (integer, default 10): the maximum number of entities
MATCH (m:KgdbModel {name: $model})
CALL (m) {
  WITH * WHERE m.is_live IS NULL
  MATCH (e:KgdbEntity {graph: m.graph}) WHERE e.id IS NOT NULL
  RETURN e, e.id AS id
  UNION ALL
  UNWIND CASE WHEN m.id_property IS NOT NULL THEN [m.vector_label] END AS label
  MATCH (e:$(label))
  RETURN e, e[m.id_property] AS id
  UNION ALL
  // Without vectors, only links store the ids of a live graph's nodes.
  WITH * WHERE m.is_live AND m.id_property IS NULL
  MATCH (h)-[p:PREDICTED {model: $model, kgdb: true}]->(t)
  UNWIND [[h, p.kgdb_head], [t, p.kgdb_tail]] AS end
  RETURN DISTINCT end[0] AS e, end[1] AS id
}
WITH e, id, toLower($text) AS wanted, coalesce(m.name_properties, ['name']) AS names
WITH id, wanted, toStringOrNull([key IN names WHERE e[key] IS NOT NULL | e[key]][0]) AS name
WITH id, wanted, name, toLower(coalesce(name, id)) AS shown
WHERE shown CONTAINS wanted OR toLower(id) CONTAINS wanted
RETURN id, name
ORDER BY id = $text DESC, coalesce(name, id) = $text DESC, wanted IN [shown, toLower(id)] DESC,
         shown STARTS WITH wanted DESC, shown CONTAINS ' ' + wanted DESC, size(shown), shown, id
LIMIT $limit

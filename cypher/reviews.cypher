// The accepted and rejected links of a model's graph, under any model, newest first.
// $model (text): the published model's name
// $limit (integer, default 100): the maximum number of links
MATCH (m:KgdbModel {name: $model})
MATCH (h:Kgdb_ReviewedHead)-[r]->(t)
WHERE r.kgdb_reviewed IS NOT NULL
  AND CASE WHEN m.is_live THEN NOT h:KgdbEntity ELSE h.graph = m.graph AND h:KgdbEntity END
  // A verdict that is stored in both directions is listed once.
  AND NOT (r.kgdb_is_reverse IS NOT NULL AND EXISTS {
    (t)-[other {kgdb_relation: r.kgdb_reverse}]->(h)
    WHERE other.kgdb_is_reverse IS NULL AND (type(other) = 'KGDB_REJECTED') = (type(r) = 'KGDB_REJECTED')
  })
OPTIONAL MATCH (known:KgdbRelation {graph: m.graph, id: r.kgdb_relation})
WITH m, h, r, t, known, coalesce(m.name_properties, ['name']) AS names
RETURN coalesce(h[m.id_property], r.kgdb_head) AS head,
       toStringOrNull([key IN names WHERE h[key] IS NOT NULL | h[key]][0]) AS head_name,
       r.kgdb_relation AS relation, known.name AS relation_name,
       coalesce(t[m.id_property], r.kgdb_tail) AS tail,
       toStringOrNull([key IN names WHERE t[key] IS NOT NULL | t[key]][0]) AS tail_name,
       CASE type(r) WHEN 'KGDB_REJECTED' THEN 'rejected' ELSE 'accepted' END AS verdict,
       toString(r.kgdb_reviewed) AS reviewed, r.kgdb_reviewer AS reviewer, r.kgdb_model AS model,
       r.kgdb_probability AS probability
ORDER BY r.kgdb_reviewed DESC, head, relation, tail
LIMIT $limit

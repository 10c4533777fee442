// The top new links of one relation.
// $model (text): the published model's name
// $relation (text): the relation's id; `kgdb query` also accepts its name
// $limit (integer, default 20): the maximum number of links
MATCH (m:KgdbModel {name: $model})
// A link of an inverse pair is stored under one of the two relations, and found under both.
OPTIONAL MATCH (own:KgdbModelRelation {model: $model, generation: m.generation, relation: $relation})
MATCH (a)-[p:PREDICTED {model: $model, generation: m.generation, kgdb: true}]->(b)
WHERE p.relation IN [$relation, own.reverse]
WITH m, p, $relation AS relation, CASE p.relation WHEN $relation THEN a ELSE b END AS h,
     CASE p.relation WHEN $relation THEN b ELSE a END AS t
// Where both directions are stored, the reversed one is redundant.
WHERE p.relation = relation OR NOT EXISTS {
  (h)-[:PREDICTED {model: $model, generation: m.generation, relation: relation, kgdb: true}]->(t)
}
OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: relation})
// In a live graph, the link stores the entity ids of its endpoints.
WITH h, p, t, r, relation,
     coalesce(CASE startNode(p) WHEN h THEN p.kgdb_head ELSE p.kgdb_tail END, h.id) AS head,
     coalesce(CASE startNode(p) WHEN h THEN p.kgdb_tail ELSE p.kgdb_head END, t.id) AS tail,
     coalesce(m.name_properties, ['name']) AS names
ORDER BY coalesce(p.probability, -1) DESC, p.rank, p.score DESC, head, relation, tail
// Exclude links that became facts or were rejected after publishing.
WITH h, p, t, r, relation, head, tail, names
WHERE NOT EXISTS {
  MATCH (h)-[f]->(t) WHERE type(f) = coalesce(r.type, relation) OR f.kgdb_relation = relation
}
RETURN head, toStringOrNull([key IN names WHERE h[key] IS NOT NULL | h[key]][0]) AS head_name,
       relation, r.name AS relation_name,
       tail, toStringOrNull([key IN names WHERE t[key] IS NOT NULL | t[key]][0]) AS tail_name,
       p.score AS score, p.probability AS probability, p.rank AS rank, p.evidence AS evidence
LIMIT $limit

// A model's top new links, with names and probabilities.
// $model (text): the published model's name
// $limit (integer, default 20): the maximum number of links
MATCH (m:KgdbModel {name: $model})
MATCH (h)-[p:PREDICTED {model: $model, generation: m.generation, kgdb: true}]->(t)
OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: p.relation})
// In a live graph, the link stores the entity ids of its endpoints.
WITH h, p, t, r, coalesce(p.kgdb_head, h.id) AS head, coalesce(p.kgdb_tail, t.id) AS tail,
     coalesce(m.name_properties, ['name']) AS names
ORDER BY coalesce(p.probability, -1) DESC, p.rank, p.score DESC, head, p.relation, tail
// Exclude links that became facts or were rejected after publishing.
WITH h, p, t, r, head, tail, names
WHERE NOT EXISTS {
  MATCH (h)-[f]->(t) WHERE type(f) = coalesce(r.type, p.relation) OR f.kgdb_relation = p.relation
}
RETURN head, toStringOrNull([key IN names WHERE h[key] IS NOT NULL | h[key]][0]) AS head_name,
       p.relation AS relation, r.name AS relation_name,
       tail, toStringOrNull([key IN names WHERE t[key] IS NOT NULL | t[key]][0]) AS tail_name,
       p.score AS score, p.probability AS probability, p.rank AS rank, p.evidence AS evidence
LIMIT $limit

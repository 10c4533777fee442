// An entity's outgoing stored links, filtered by probability.
// $model (text): the published model's name
// $entity (text): the entity's id; `kgdb query` also accepts its name
// $relation (text, default ""): a relation id, or "" for all relations
// $min_probability (number, default 0): the inclusive lower bound; a null probability counts as 0
// $limit (integer, default 20): the maximum number of links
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
WITH m, e AS h
MATCH (h)-[p:PREDICTED {model: $model, generation: m.generation, kgdb: true}]->(t)
WHERE $relation IN ['', p.relation] AND coalesce(p.probability, 0) >= $min_probability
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

// An entity's incoming stored links, filtered by probability.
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
// A link of a symmetric relation or an inverse pair is stored in one direction, and found in both.
WITH m, e AS t, COLLECT {
  MATCH (own:KgdbModelRelation {model: $model, generation: m.generation})
  WHERE own.reverse IS NOT NULL RETURN [own.relation, own.reverse]
} AS reverses
MATCH (h)-[p:PREDICTED {model: $model, generation: m.generation, kgdb: true}]-(t)
WITH DISTINCT m, h, p, t, CASE startNode(p) WHEN h THEN p.relation
     ELSE [pair IN reverses WHERE pair[0] = p.relation][0][1] END AS relation
WHERE relation IS NOT NULL AND $relation IN ['', relation]
  AND coalesce(p.probability, 0) >= $min_probability
  // Where both directions are stored, the reversed one is redundant.
  AND (startNode(p) = h OR NOT EXISTS {
    (h)-[:PREDICTED {model: $model, generation: m.generation, relation: relation, kgdb: true}]->(t)
  })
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

// An entity's stored links, best first, then its facts, interleaved by relation.
// $model (text): the published model's name
// $entity (text): the entity's id; `kgdb query` also accepts its name
// $limit (integer, default 25): the maximum number of links, and of facts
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
WITH m, e, coalesce(m.id_property, 'id') AS id_key, coalesce(m.name_properties, ['name']) AS names
CALL (m, e, id_key) {
  MATCH (e)-[p:PREDICTED {model: $model, generation: m.generation, kgdb: true}]-()
  WITH DISTINCT m, p, startNode(p) AS h, endNode(p) AS t
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: p.relation})
  WITH h, p, t, r WHERE NOT EXISTS {
    MATCH (h)-[f]->(t) WHERE type(f) = coalesce(r.type, p.relation) OR f.kgdb_relation = p.relation
  }
  RETURN h, t, p, p.relation AS relation, r.name AS relation_name, 'predicted' AS kind
  ORDER BY coalesce(p.probability, -1) DESC, p.rank LIMIT $limit
  UNION ALL
  MATCH (e)-[f:!PREDICTED]-(other)
  WHERE NOT type(f) STARTS WITH 'KGDB_' AND CASE
    WHEN m.is_live THEN other[m.id_property] IS NOT NULL
    ELSE other:KgdbEntity AND other.graph = m.graph END
  // Parallel relationships count as one fact.
  WITH m, type(f) AS type, startNode(f) = e AS leaves, other, collect(f)[0] AS f
  ORDER BY other[id_key]
  WITH m, type, leaves, collect(f)[..$limit] AS facts
  UNWIND range(0, size(facts) - 1) AS turn
  WITH m, type, facts[turn] AS f ORDER BY turn, leaves DESC, type LIMIT $limit
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, type: type}) WHERE r.id IS NOT NULL
  RETURN startNode(f) AS h, endNode(f) AS t, null AS p, coalesce(r.id, type) AS relation,
         r.name AS relation_name,
         CASE WHEN f.kgdb_reviewed IS NULL THEN 'fact' ELSE 'accepted' END AS kind
}
RETURN coalesce(p.kgdb_head, h[id_key]) AS head,
       toStringOrNull([key IN names WHERE h[key] IS NOT NULL | h[key]][0]) AS head_name,
       relation, relation_name,
       coalesce(p.kgdb_tail, t[id_key]) AS tail,
       toStringOrNull([key IN names WHERE t[key] IS NOT NULL | t[key]][0]) AS tail_name,
       kind, p.score AS score, p.probability AS probability, p.evidence AS evidence

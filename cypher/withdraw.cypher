// Undoes a link's review and restores the stored link. An accepted fact with a user-added property is kept.
// $model (text): the published model's name
// $head (text): the head's id; `kgdb query` also accepts its name
// $relation (text): the relation's id; `kgdb query` also accepts its name
// $tail (text): the tail's id; `kgdb query` also accepts its name
MATCH (m:KgdbModel {name: $model})
UNWIND [$head, $tail] AS id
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
WITH m, collect(CASE id WHEN $head THEN e END)[0] AS h, collect(CASE id WHEN $tail THEN e END)[0] AS t
WHERE h IS NOT NULL AND t IS NOT NULL
// The locks serialise concurrent reviews of one link, from either end.
FOREACH (n IN CASE WHEN $head < $tail THEN [h, t] ELSE [t, h] END |
  SET n.kgdb_lock = true
  REMOVE n.kgdb_lock
)
WITH m, h, t, [
  (h)-[r {kgdb_relation: $relation}]->(t) WHERE all(key IN keys(r) WHERE key STARTS WITH 'kgdb_')
  | r.kgdb_reverse
][0] AS reverse
// A verdict that was stored in both directions is withdrawn in both.
UNWIND [{is_reverse: false, h: h, t: t, relation: $relation}] + CASE
  WHEN EXISTS { (t)-[{kgdb_relation: reverse, kgdb_reverse: $relation}]->(h) }
  THEN [{is_reverse: true, h: t, t: h, relation: reverse}] ELSE [] END AS link
WITH m, link.is_reverse AS is_reverse, link.h AS h, link.t AS t, link.relation AS relation
OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: relation})
WITH is_reverse, h, t, relation, coalesce(r.type, relation) AS type
WITH is_reverse, h, t, relation, [
  (h)-[r]->(t)
  WHERE type(r) = type OR (r.kgdb_relation = relation AND r.kgdb_reviewed IS NOT NULL) | r
] AS found
WITH is_reverse, h, t, relation, found, [
  r IN found WHERE r.kgdb_reviewed IS NOT NULL AND all(key IN keys(r) WHERE key STARTS WITH 'kgdb_')
] AS reviews
WITH is_reverse, h, t, relation, reviews, properties(reviews[0]) AS kept,
     [r IN found WHERE NOT r IN reviews] AS staying
WITH *, [r IN reviews | CASE type(r) WHEN 'KGDB_REJECTED' THEN 'rejected' ELSE 'accepted' END][0]
          AS withdrawn,
     CASE WHEN staying = [] THEN null
          WHEN any(r IN staying WHERE type(r) <> 'KGDB_REJECTED') THEN 'fact'
          ELSE 'rejected' END AS verdict
// A model republished since the review may no longer predict the link.
OPTIONAL MATCH (o:KgdbModel {name: kept.kgdb_model, last_generation: kept.kgdb_publication})
WITH *, verdict IS NULL AND o.generation IS NOT NULL AND NOT EXISTS {
  (h)-[:PREDICTED {model: o.name, generation: o.generation, relation: relation, kgdb: true}]->(t)
} AS is_offered
FOREACH (_ IN CASE WHEN is_offered THEN [1] END |
  CREATE (h)-[:PREDICTED {
    relation: relation, probability: kept.kgdb_probability, score: kept.kgdb_score,
    rank: kept.kgdb_rank, evidence: kept.kgdb_evidence, evidence_path: kept.kgdb_evidence_path,
    model: o.name, generation: o.generation, kgdb: true,
    kgdb_head: CASE WHEN o.is_live THEN kept.kgdb_head END,
    kgdb_tail: CASE WHEN o.is_live THEN kept.kgdb_tail END
  }]->(t)
)
FOREACH (r IN reviews | DELETE r)
WITH is_reverse, h, verdict, withdrawn
WITH *, EXISTS { (h)-[r]->() WHERE r.kgdb_reviewed IS NOT NULL } AS has_others
FOREACH (_ IN CASE WHEN NOT has_others THEN [1] END | REMOVE h:Kgdb_ReviewedHead)
WITH verdict, withdrawn, is_reverse WHERE NOT is_reverse
RETURN $head AS head, $relation AS relation, $tail AS tail, verdict,
       withdrawn IS NOT NULL AS changed, withdrawn

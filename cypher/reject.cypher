// Marks a link as false, so it is never predicted. Undoes an acceptance, but no other fact.
// $model (text): the published model's name
// $head (text): the head's id; `kgdb query` also accepts its name
// $relation (text): the relation's id; `kgdb query` also accepts its name
// $tail (text): the tail's id; `kgdb query` also accepts its name
// $reviewer (text, default ""): the reviewer's name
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
  AND EXISTS { (:KgdbModelRelation {model: $model, generation: m.generation, relation: $relation}) }
OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: $relation})
WITH m, h, t, coalesce(r.type, $relation) AS type
// The lock serialises concurrent reviews of one link.
SET h.kgdb_lock = true
REMOVE h.kgdb_lock
WITH m, h, t, type,
     [(h)-[f]->(t) WHERE type(f) = type | f] AS facts,
     [(h)-[x:KGDB_REJECTED {kgdb_relation: $relation}]->(t) | x] AS rejections,
     [(h)-[p:PREDICTED {relation: $relation, kgdb: true}]->(t) | p] AS offers
WITH *, [p IN offers WHERE p.model = $model AND p.generation = m.generation][0] AS offer,
     facts[0] AS earlier,
     any(f IN facts WHERE f.kgdb_reviewed IS NULL
                       OR any(key IN keys(f) WHERE NOT key STARTS WITH 'kgdb_')) AS is_fact
WITH *, NOT is_fact AND (rejections = [] OR facts <> []) AS changed
// `withdraw` restores the stored link from this copy.
WITH *, CASE WHEN offer IS NOT NULL THEN {
  kgdb_publication: m.last_generation, kgdb_score: offer.score, kgdb_rank: offer.rank,
  kgdb_evidence_path: offer.evidence_path
} WHEN earlier.kgdb_model = $model THEN earlier {
  .kgdb_publication, .kgdb_score, .kgdb_rank, .kgdb_evidence_path
} ELSE {} END AS kept
FOREACH (_ IN CASE WHEN NOT is_fact AND rejections = [] THEN [1] END |
  SET h:Kgdb_ReviewedHead
  CREATE (h)-[review:KGDB_REJECTED {
    kgdb_reviewed: datetime(), kgdb_reviewer: nullIf($reviewer, ''), kgdb_model: $model,
    kgdb_head: $head, kgdb_relation: $relation, kgdb_tail: $tail,
    kgdb_probability: coalesce(offer.probability, earlier.kgdb_probability),
    kgdb_evidence: coalesce(offer.evidence, earlier.kgdb_evidence)
  }]->(t)
  SET review += kept
)
FOREACH (f IN CASE WHEN NOT is_fact THEN facts END | DELETE f)
// A stored link with a user-added property is kept, and the named queries filter it out.
FOREACH (p IN [p IN offers WHERE all(key IN keys(p) WHERE key IN [
  'kgdb', 'model', 'generation', 'relation', 'probability', 'score', 'rank', 'evidence',
  'evidence_path', 'kgdb_head', 'kgdb_tail'
])] | DELETE p)
RETURN $head AS head, $relation AS relation, $tail AS tail,
       CASE WHEN is_fact THEN 'fact' ELSE 'rejected' END AS verdict, changed

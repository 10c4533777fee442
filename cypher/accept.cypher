// Stores a link as a fact, with its provenance. An existing fact is unchanged.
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
MATCH (own:KgdbModelRelation {model: $model, generation: m.generation, relation: $relation})
WITH m, h, t, CASE WHEN h <> t OR own.reverse <> $relation THEN own.reverse END AS reverse
// The locks serialise concurrent reviews of one link, from either end.
FOREACH (n IN CASE WHEN $head < $tail THEN [h, t] ELSE [t, h] END |
  SET n.kgdb_lock = true
  REMOVE n.kgdb_lock
)
// Where the graph stores a relation's facts in both directions, a verdict applies to both.
WITH m, reverse, COLLECT {
  UNWIND CASE WHEN reverse IS NULL THEN [false] ELSE [false, true] END AS is_reverse
  WITH is_reverse, CASE WHEN is_reverse THEN t ELSE h END AS a, CASE WHEN is_reverse THEN h ELSE t END AS b,
       CASE WHEN is_reverse THEN reverse ELSE $relation END AS relation
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: relation})
  WITH is_reverse, a, b, relation, coalesce(r.type, relation) AS type
  WITH *, [(a)-[f]->(b) WHERE type(f) = type | f] AS facts,
       [(a)-[x:KGDB_REJECTED {kgdb_relation: relation}]->(b) | x] AS rejections,
       [(a)-[p:PREDICTED {relation: relation, kgdb: true}]->(b) | p] AS offers
  WITH *, [p IN offers WHERE p.model = $model AND p.generation = m.generation][0] AS offer,
       rejections[0] AS earlier
  RETURN {
    is_reverse: is_reverse, h: a, t: b, relation: relation, type: type, facts: facts,
    rejections: rejections, offers: offers,
    changed: facts = [],
    verdict: CASE WHEN all(f IN facts WHERE f.kgdb_reviewed IS NOT NULL) THEN 'accepted' ELSE 'fact' END,
    probability: coalesce(offer.probability, earlier.kgdb_probability),
    evidence: coalesce(offer.evidence, earlier.kgdb_evidence),
    // `withdraw` restores the stored link from this copy.
    kept: CASE WHEN offer IS NOT NULL THEN {
      kgdb_publication: m.last_generation, kgdb_score: offer.score, kgdb_rank: offer.rank,
      kgdb_evidence_path: offer.evidence_path
    } WHEN earlier.kgdb_model = $model THEN earlier {
      .kgdb_publication, .kgdb_score, .kgdb_rank, .kgdb_evidence_path
    } ELSE {} END
  } ORDER BY is_reverse
} AS links
UNWIND CASE WHEN links[0].changed THEN links ELSE links[..1] END AS link
WITH reverse, links, link, link.h AS h, link.t AS t
FOREACH (_ IN CASE WHEN link.changed THEN [1] END |
  SET h:Kgdb_ReviewedHead
  CREATE (h)-[review:$(link.type) {
    kgdb_reviewed: datetime(), kgdb_reviewer: nullIf($reviewer, ''), kgdb_model: $model,
    kgdb_head: CASE WHEN link.is_reverse THEN $tail ELSE $head END, kgdb_relation: link.relation,
    kgdb_tail: CASE WHEN link.is_reverse THEN $head ELSE $tail END,
    kgdb_reverse: CASE WHEN link.is_reverse THEN $relation ELSE reverse END,
    kgdb_is_reverse: nullIf(link.is_reverse, false),
    kgdb_probability: coalesce(link.probability, links[0].probability, links[1].probability),
    kgdb_evidence: coalesce(link.evidence, links[0].evidence, links[1].evidence)
  }]->(t)
  SET review += link.kept
)
FOREACH (x IN link.rejections | DELETE x)
// A stored link with a user-added property is kept, and the named queries filter it out.
FOREACH (p IN [p IN link.offers WHERE all(key IN keys(p) WHERE key IN [
  'kgdb', 'model', 'generation', 'relation', 'probability', 'score', 'rank', 'evidence',
  'evidence_path', 'kgdb_head', 'kgdb_tail'
])] | DELETE p)
WITH link WHERE NOT link.is_reverse
RETURN $head AS head, $relation AS relation, $tail AS tail,
       link.verdict AS verdict, link.changed AS changed

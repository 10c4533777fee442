// Creates predicted links in a live graph, storing the model's entity ids of both endpoints.
// $model (text): the model name
// $generation (integer): the generation being written
// $links (list): as in create-links, with internal node ids in start and end
UNWIND $links AS link
MATCH (h) WHERE id(h) = link.start
MATCH (t) WHERE id(t) = link.end
CREATE (h)-[:PREDICTED {
  relation: link.relation, probability: link.probability, score: link.score, rank: link.rank,
  evidence: link.evidence, evidence_path: link.evidence_path,
  model: $model, generation: $generation, kgdb: true, kgdb_head: link.head, kgdb_tail: link.tail
}]->(t)
RETURN count(*) AS written

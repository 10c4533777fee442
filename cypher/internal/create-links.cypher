// Creates predicted links.
// $graph (text): the graph name
// $model (text): the model name
// $generation (integer): the generation being written
// $links (list): the head, relation, tail, score, probability, rank and evidence of each link
UNWIND $links AS link
MATCH (h:KgdbEntity {graph: $graph, id: link.head}), (t:KgdbEntity {graph: $graph, id: link.tail})
CREATE (h)-[:PREDICTED {
  relation: link.relation, probability: link.probability, score: link.score, rank: link.rank,
  evidence: link.evidence, evidence_path: link.evidence_path,
  model: $model, generation: $generation, kgdb: true
}]->(t)
RETURN count(*) AS written

// A generation's links, with the internal ids of each link and its endpoints.
// $model (text): the model name
// $generation (integer): the generation to read
MATCH (h)-[p:PREDICTED {model: $model, generation: $generation, kgdb: true}]->(t)
RETURN id(p) AS number, id(h) AS start, id(t) AS end, p {
  head: coalesce(p.kgdb_head, h.id), .relation, tail: coalesce(p.kgdb_tail, t.id),
  .score, .probability, .rank, .evidence, .evidence_path
} AS link

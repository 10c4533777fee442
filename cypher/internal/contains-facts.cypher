// Whether each given triple is a fact.
// $model (text): the model name
// $triples (list): the head, relation and tail id of each triple
MATCH (m:KgdbModel {name: $model})
RETURN COLLECT {
  UNWIND $triples AS triple
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: triple[1]})
  WITH coalesce(r.type, triple[1]) AS type, COLLECT {
    UNWIND [triple[0], triple[2]] AS id
    {{find-node}}
    RETURN e
  } AS ends
  WITH type, ends[0] AS h, ends[1] AS t
  RETURN h IS NOT NULL AND t IS NOT NULL AND EXISTS { MATCH (h)-[f]->(t) WHERE type(f) = type }
} AS found

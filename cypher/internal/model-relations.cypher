// The ids and names of a model's relations.
// $model (text): the model name
MATCH (m:KgdbModel {name: $model})
MATCH (own:KgdbModelRelation {model: $model, generation: m.generation})
OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: own.relation})
RETURN own.relation AS id, r.name AS name ORDER BY id

// Removes a batch of the nodes that describe a model's relations or concepts.
// $model (text): the model name
// $keep (integer): the generation to keep, or 0 for none
// $limit (integer): the maximum number of nodes
MATCH (n:KgdbModelRelation|KgdbModelConcept {model: $model}) WHERE n.generation <> $keep
WITH n LIMIT $limit
DELETE n
RETURN count(*) AS removed

// Creates a node per relation of a model, with its vectors, tph and hpt.
// $model (text): the model name
// $generation (integer): the generation being written
// $relations (list): a property map per relation
UNWIND $relations AS relation
CREATE (r:KgdbModelRelation {model: $model, generation: $generation})
SET r += relation

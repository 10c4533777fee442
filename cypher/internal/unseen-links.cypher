// The internal ids of a model's links, except those of one generation.
// $model (text): the model name
// $keep (integer): the generation to keep, or 0 for none
MATCH ()-[p:PREDICTED {model: $model, kgdb: true}]->() WHERE p.generation <> $keep
RETURN collect(id(p)) AS numbers

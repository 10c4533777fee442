// Activates a populated vector index for queries, unless it may have been replaced since the check.
// $model (text): the model name
// $attempt (integer): the model's last_generation before the index state was checked
MATCH (m:KgdbModel {name: $model})
// Lock the node before reading it.
SET m.name = $model
WITH m WHERE m.state = 'ready' AND m.last_generation = $attempt AND m.filling_index IS NOT NULL
SET m.vector_index = m.filling_index
REMOVE m.filling_index

// Removes the record node of a graph or model.
// $name (text): the graph or model name
MATCH (n:__label__ {name: $name})
DELETE n

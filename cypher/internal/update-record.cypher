// Creates or updates the record node of a graph or model, and returns its properties.
// $name (text): the graph or model name
// $properties (map): the properties to set; a null value removes the property
MERGE (n:__label__ {name: $name})
SET n += $properties
RETURN properties(n) AS record

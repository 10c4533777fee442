// The properties of all nodes with one label, such as the graph or model records.
MATCH (n:__label__)
RETURN properties(n) AS record
ORDER BY n.name

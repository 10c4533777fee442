// The properties of nodes in a live graph, excluding those that kgdb added.
// $numbers (list): the internal node ids
// $names (list): the property keys whose values to return
UNWIND $numbers AS number
MATCH (n) WHERE id(n) = number
WITH number, n,
     [key IN keys(n) WHERE NOT (key STARTS WITH 'kgdb_' OR 'Kgdb_' + key IN labels(n))] AS keys
RETURN number, keys, [key IN keys WHERE key IN $names | [key, n[key]]] AS properties

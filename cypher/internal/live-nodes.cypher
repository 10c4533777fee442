// The names and identifying data of nodes in a live graph, excluding what kgdb added.
// $numbers (list): the internal node ids
// $keys (list): the label (null for any), properties and position of each key, in priority order
// $name_properties (list): the property keys that may hold a display name
// $types (list): if not empty, selects only nodes with a relationship of one of these types
// $with_relationship (boolean): whether to fetch each node's first relationship
UNWIND $numbers AS number
MATCH (n) WHERE id(n) = number
WITH n, labels(n) AS labels
WHERE size($types) = 0 OR EXISTS { MATCH (n)-[r]-() WHERE type(r) IN $types }
WITH n, labels, head([
  key IN $keys
  WHERE (key.label IS NULL OR key.label IN labels) AND all(p IN key.properties WHERE n[p] IS NOT NULL)
]) AS key
RETURN collect([
  id(n),
  [label IN labels WHERE NOT label STARTS WITH 'Kgdb_'],
  toStringOrNull(head([p IN $name_properties WHERE n[p] IS NOT NULL | n[p]])),
  COUNT { (n)-->() },
  key.position,
  CASE WHEN key IS NOT NULL THEN [p IN key.properties | n[p]]
       ELSE [p IN keys(n) WHERE NOT (p STARTS WITH 'kgdb_' OR 'Kgdb_' + p IN labels) | [p, n[p]]]
  END,
  CASE WHEN $with_relationship THEN COLLECT {
    MATCH (n)-[r:!PREDICTED]-(other) WHERE r.kgdb_reviewed IS NULL
    RETURN [id(r), type(r), id(other)] ORDER BY id(r) LIMIT 1
  } END
]) AS nodes

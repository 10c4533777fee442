// Removes a batch of a model's links. One with user-added properties is kept and becomes user-owned.
// $model (text): the model name
// $keep (integer): the generation to keep, or 0 for none
// $keys (list): the properties that kgdb writes on links
// $numbers (list): the internal ids of the links, which are revalidated because Neo4j reuses ids
UNWIND $numbers AS number
MATCH ()-[p]->()
WHERE id(p) = number AND type(p) = 'PREDICTED' AND p.model = $model AND p.kgdb = true
  AND p.generation <> $keep
WITH p, all(key IN keys(p) WHERE key IN $keys) AS untouched
FOREACH (_ IN CASE WHEN NOT untouched THEN [1] END | REMOVE p.kgdb, p.generation)
FOREACH (_ IN CASE WHEN untouched THEN [1] END | DELETE p)
RETURN count(CASE WHEN untouched THEN 1 END) AS removed,
       count(CASE WHEN NOT untouched THEN 1 END) AS kept

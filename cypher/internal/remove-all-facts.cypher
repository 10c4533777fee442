// Removes a batch of the facts that kgdb wrote for the given heads, by the rules of remove-facts.
// $graph (text): the graph name
// $id (list): the head ids
// $keys (list): the properties that kgdb writes on facts
// $limit (integer): the maximum number of facts
UNWIND $id AS id
MATCH (:KgdbEntity {graph: $graph, id: id})-[r:!PREDICTED {kgdb: true}]->()
WITH r LIMIT $limit
WITH r, (
{{is-untouched-fact}}) AS untouched
FOREACH (_ IN CASE WHEN NOT untouched THEN [1] END | REMOVE r.kgdb)
FOREACH (_ IN CASE WHEN untouched THEN [1] END | DELETE r)
RETURN count(CASE WHEN untouched THEN 1 END) AS removed,
       count(CASE WHEN NOT untouched THEN 1 END) AS kept

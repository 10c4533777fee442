// The most probable paths between two entities, over facts and stored links in either direction.
// A path's probability is the product over its predicted steps, which are assumed independent.
// $model (text): the published model's name
// $head (text): the first entity's id; `kgdb query` also accepts its name
// $tail (text): the last entity's id; `kgdb query` also accepts its name
// $max_steps (integer, default 2): the maximum path length, from 1 to 3
// $min_guesses (integer, default 0): the minimum number of predicted steps; 1 excludes fact-only paths
// $limit (integer, default 10): the maximum number of paths
MATCH (m:KgdbModel {name: $model})
UNWIND [$head, $tail] AS id
CALL (m, id) {
  WITH * WHERE m.is_live IS NULL
  MATCH (e:KgdbEntity {graph: m.graph, id: id})
  RETURN e
  UNION ALL
  // Live graphs store the id on the node, in a full-text index, which a query can select by name.
  WITH * WHERE m.id_index IS NOT NULL
  WITH m, '"' + replace(replace(id, '\\', '\\\\'), '"', '\\"') + '"' AS phrase
  CALL db.index.fulltext.queryNodes(m.id_index, phrase) YIELD node AS e
  RETURN e
  UNION ALL
  // Without that index, scan the nodes. Without vectors, only links and reviews store the ids.
  UNWIND CASE WHEN m.is_live AND m.id_index IS NULL THEN [coalesce(m.vector_label, [])] END AS label
  MATCH (e:$(label))
  WHERE CASE WHEN m.id_property IS NOT NULL THEN e[m.id_property] = id
        ELSE EXISTS { (e)-[{kgdb_head: id}]->() } OR EXISTS { (e)<-[{kgdb_tail: id}]-() } END
  RETURN e
}
WITH m, collect(CASE id WHEN $head THEN e END)[0] AS h, collect(CASE id WHEN $tail THEN e END)[0] AS t
WHERE h IS NOT NULL AND t IS NOT NULL
CALL (h, t) {
  MATCH path = (h)-[*1..2]-(t) WHERE length(path) <= $max_steps
  RETURN path
  UNION ALL
  WITH * WHERE $max_steps >= 3
  MATCH path = (h)-[*3]-(t)
  RETURN path
}
WITH m, path, [step IN relationships(path) WHERE step:PREDICTED] AS guesses
WHERE all(p IN guesses WHERE p.model = $model AND p.generation = m.generation AND p.kgdb)
  AND all(n IN nodes(path) WHERE CASE WHEN m.is_live THEN n[m.id_property] IS NOT NULL
                                      ELSE n:KgdbEntity AND n.graph = m.graph END)
  AND size(guesses) >= $min_guesses
  AND none(step IN relationships(path) WHERE type(step) STARTS WITH 'KGDB_')
  AND none(n IN nodes(path)[1..-1] WHERE size([other IN nodes(path) WHERE other = n]) > 1)
WITH m, path, guesses, reduce(product = 1.0, p IN guesses | product * p.probability) AS probability
ORDER BY coalesce(probability, -1) DESC, length(path), [n IN nodes(path) | elementId(n)]
// Parallel relationships count as one fact. Skip links that are facts or were rejected.
WITH m, path, guesses, probability WHERE NOT EXISTS {
  UNWIND relationships(path) AS step
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, id: step.relation})
  WITH step, r, startNode(step) AS h, endNode(step) AS t
  MATCH (h)-[f]->(t)
  WHERE CASE WHEN step:PREDICTED
    THEN type(f) = coalesce(r.type, step.relation) OR f.kgdb_relation = step.relation
    ELSE type(f) = type(step) AND elementId(f) < elementId(step) END
}
WITH m, path, guesses, probability LIMIT $limit
WITH path, probability, size(guesses) AS guesses, COLLECT {
  UNWIND relationships(path) AS step
  WITH step, startNode(step) AS h, endNode(step) AS t, type(step) = 'PREDICTED' AS guessed,
       coalesce(m.id_property, 'id') AS id_key, coalesce(m.name_properties, ['name']) AS names
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, type: type(step)}) WHERE r.id IS NOT NULL
  RETURN {
    head: h[id_key], relation: CASE WHEN guessed THEN step.relation ELSE coalesce(r.id, type(step)) END,
    tail: t[id_key], guessed: guessed, probability: CASE WHEN guessed THEN step.probability ELSE 1.0 END,
    is_chance: guessed AND coalesce(step.evidence, '') STARTS WITH 'Caveat: ',
    head_name: toStringOrNull([key IN names WHERE h[key] IS NOT NULL | h[key]][0]),
    tail_name: toStringOrNull([key IN names WHERE t[key] IS NOT NULL | t[key]][0])
  }
} AS steps
RETURN probability, guesses, substring(reduce(text = '', s IN steps |
  text + '; ' + coalesce(s.head_name, s.head) + ' ' + s.relation + ' ' + coalesce(s.tail_name, s.tail)
  + CASE WHEN s.is_chance THEN ' (guessed, no better than chance)' WHEN s.guessed THEN ' (guessed)' ELSE '' END
), 2) AS words, steps, path

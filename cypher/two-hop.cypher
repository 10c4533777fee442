// Entities reached from an entity by two given relations, over facts and stored links.
// Each answer is returned with its best path, whose probability is the product over its steps.
// $model (text): the published model's name
// $entity (text): the entity's id; `kgdb query` also accepts its name
// $first (text): the first relation's id; `kgdb query` also accepts its name
// $second (text): the second relation's id; `kgdb query` also accepts its name
// $first_side (side, default "tail"): the side that the first step leads to, head or tail
// $second_side (side, default "tail"): the side that the second step leads to, head or tail
// $limit (integer, default 10): the maximum number of answers
MATCH (m:KgdbModel {name: $model})
WITH m, $entity AS id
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
OPTIONAL MATCH (first:KgdbRelation {graph: m.graph, id: $first})
OPTIONAL MATCH (second:KgdbRelation {graph: m.graph, id: $second})
// A link of a symmetric relation or an inverse pair is stored in one direction, and found in both.
OPTIONAL MATCH (own_first:KgdbModelRelation {model: $model, generation: m.generation, relation: $first})
OPTIONAL MATCH (own_second:KgdbModelRelation {model: $model, generation: m.generation, relation: $second})
WITH m, e, coalesce(first.type, $first) AS first_type, coalesce(second.type, $second) AS second_type,
     own_first.reverse AS first_reverse, own_second.reverse AS second_reverse
MATCH path = (e)-[one]-(middle)-[two]-(answer)
WHERE (type(one) = first_type OR one:PREDICTED) AND (type(two) = second_type OR two:PREDICTED)
  AND CASE WHEN e = CASE $first_side WHEN 'tail' THEN startNode(one) ELSE endNode(one) END
      THEN type(one) = first_type OR one.relation = $first
      ELSE one:PREDICTED AND one.relation = first_reverse END
  AND CASE WHEN middle = CASE $second_side WHEN 'tail' THEN startNode(two) ELSE endNode(two) END
      THEN type(two) = second_type OR two.relation = $second
      ELSE two:PREDICTED AND two.relation = second_reverse END
WITH m, path, [step IN relationships(path) WHERE step:PREDICTED] AS guesses
WHERE all(p IN guesses WHERE p.model = $model AND p.generation = m.generation AND p.kgdb)
  AND all(n IN nodes(path) WHERE CASE WHEN m.is_live THEN n[m.id_property] IS NOT NULL
                                      ELSE n:KgdbEntity AND n.graph = m.graph END)
  AND NOT EXISTS {
    UNWIND guesses AS p
    WITH p, startNode(p) AS h, endNode(p) AS t
    MATCH (h)-[:KGDB_REJECTED {kgdb_relation: p.relation}]->(t)
  }
WITH m, path, last(nodes(path)) AS answer, size(guesses) AS guesses,
     reduce(product = 1.0, p IN guesses | product * p.probability) AS probability
ORDER BY coalesce(probability, -1) DESC, guesses, elementId(nodes(path)[1])
WITH m, answer, collect({path: path, guesses: guesses, probability: probability})[0] AS best
WITH m, answer, answer[coalesce(m.id_property, 'id')] AS id, best, best.path AS path,
     coalesce(m.name_properties, ['name']) AS names
ORDER BY coalesce(best.probability, -1) DESC, id LIMIT $limit
WITH id, toStringOrNull([key IN names WHERE answer[key] IS NOT NULL | answer[key]][0]) AS name,
     path, best.probability AS probability, best.guesses AS guesses, COLLECT {
  UNWIND relationships(path) AS step
  WITH step, startNode(step) AS h, endNode(step) AS t, type(step) = 'PREDICTED' AS guessed,
       coalesce(m.id_property, 'id') AS id_key
  OPTIONAL MATCH (r:KgdbRelation {graph: m.graph, type: type(step)}) WHERE r.id IS NOT NULL
  RETURN {
    head: h[id_key], relation: CASE WHEN guessed THEN step.relation ELSE coalesce(r.id, type(step)) END,
    tail: t[id_key], guessed: guessed, probability: CASE WHEN guessed THEN step.probability ELSE 1.0 END,
    is_chance: guessed AND coalesce(step.evidence, '') STARTS WITH 'Caveat: ',
    head_name: toStringOrNull([key IN names WHERE h[key] IS NOT NULL | h[key]][0]),
    tail_name: toStringOrNull([key IN names WHERE t[key] IS NOT NULL | t[key]][0])
  }
} AS steps
RETURN id, name, probability, guesses, substring(reduce(text = '', s IN steps |
  text + '; ' + coalesce(s.head_name, s.head) + ' ' + s.relation + ' ' + coalesce(s.tail_name, s.tail)
  + CASE WHEN s.is_chance THEN ' (guessed, no better than chance)' WHEN s.guessed THEN ' (guessed)' ELSE '' END
), 2) AS words, steps, path

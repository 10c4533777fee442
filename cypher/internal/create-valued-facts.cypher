// Like create-facts, for facts with times or weights.
// $groups (list): also with any of the lists time, weight, times and weights of write-edge-values
// $time_type (text): as in parse-times
{{find-batch-nodes}}
UNWIND $groups AS group
WITH nodes, group.type AS type, group.split AS split, group.head AS heads, group.tail AS tails,
     group.time AS first_times, group.times AS time_lists,
     group.weight AS total_weights, group.weights AS weight_lists
UNWIND range(0, size(heads) - 1) AS i
WITH nodes[heads[i]] AS h, nodes[tails[i]] AS t, type, split,
     total_weights[i] AS weight, weight_lists[i] AS weights,
     CASE WHEN first_times IS NOT NULL THEN [times IN [[first_times[i]], time_lists[i]] |
{{parse-times}}] END AS parsed
CREATE (h)-[:$(type) {
  kgdb: true, split: split, weight: weight, kgdb_weight: weight, kgdb_weights: weights,
  time: parsed[0][0], kgdb_time: parsed[0][0], kgdb_times: parsed[1]
}]->(t)
RETURN count(*) AS written

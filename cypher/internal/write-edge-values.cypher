// Sets or clears the times and weights of facts. A `time` or `weight` that the user set stays.
// $graph (text): the graph name
// $head (list): the head ids
// $type (list): the relationship types
// $tail (list): the tail ids
// $time (list): the earliest time of each fact. This and the next three may be null
// $weight (list): the total weight of each fact
// $times (list): for a repeated fact, the time of each occurrence
// $weights (list): for a repeated fact, the weight of each occurrence
// $time_type (text): as in parse-times
UNWIND range(0, size($head) - 1) AS i
MATCH (h:KgdbEntity {graph: $graph, id: $head[i]}), (t:KgdbEntity {graph: $graph, id: $tail[i]})
USING INDEX h:KgdbEntity(graph, id) USING INDEX t:KgdbEntity(graph, id)
WITH h, t, i
MATCH (h)-[r]->(t) WHERE type(r) = $type[i]
WITH i, collect(CASE WHEN r.kgdb IS NOT NULL OR r.kgdb_reviewed IS NOT NULL THEN r END) AS managed
WITH i, managed, [times IN [[$time[i]], $times[i]] |
{{parse-times}}] AS parsed
WITH managed, parsed[0][0] AS time, parsed[1] AS times, $weight[i] AS weight, $weights[i] AS weights
FOREACH (r IN managed | SET r += {
  time: CASE WHEN r.time IS NULL OR r.time = r.kgdb_time THEN time ELSE r.time END,
  weight: CASE WHEN r.weight IS NULL OR r.weight = r.kgdb_weight THEN weight ELSE r.weight END,
  kgdb_time: time, kgdb_weight: weight, kgdb_times: times, kgdb_weights: weights
})
RETURN count(CASE WHEN managed = [] THEN 1 END) AS user_owned

// Removes entities, except those with data that kgdb did not write.
// $graph (text): the graph name
// $id (list): the entity ids
// $labels (list): the labels that kgdb writes
// $keys (list): the properties that kgdb writes on entities
// $slots (list): the vector label and property key of each model
// $link_keys (list): the properties that kgdb writes on predicted links
UNWIND $id AS id
MATCH (e:KgdbEntity {graph: $graph, id: id})
WITH e, [slot IN $slots WHERE slot.label IN labels(e)] AS slots
WHERE all(label IN labels(e) WHERE label IN $labels + [slot IN slots | slot.label])
  AND all(key IN keys(e) WHERE key IN $keys + [slot IN slots | slot.key]
    + ['kgdb_attribute_names', 'kgdb_attribute_values'])
  AND (e.name IS NULL OR e.name = e.kgdb_name)
  AND NOT EXISTS {
    MATCH (e)-[r]-()
    WHERE type(r) <> 'PREDICTED' OR r.kgdb IS NULL OR any(key IN keys(r) WHERE NOT key IN $link_keys)
  }
DETACH DELETE e
RETURN count(*) AS removed

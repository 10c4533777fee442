// An expression for whether the relationship `r` has only the properties that kgdb wrote.
// $keys (list): the properties that kgdb writes on facts
all(key IN keys(r) WHERE key IN $keys)
  AND coalesce(r.time = r.kgdb_time, r.time IS NULL)
  AND coalesce(r.weight = r.kgdb_weight, r.weight IS NULL)

// All indexes, including those that back constraints.
SHOW INDEXES YIELD name, type, state

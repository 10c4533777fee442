// The database's id, and its labels, relationship types and property keys.
CALL db.info() YIELD id
RETURN id AS database_id,
       COLLECT { CALL db.labels() YIELD label RETURN label } AS labels,
       COLLECT { CALL db.relationshipTypes() YIELD relationshipType AS type RETURN type } AS types,
       COLLECT { CALL db.propertyKeys() YIELD propertyKey AS key RETURN key } AS properties

// Every label, relationship type and property key that the database has ever allocated.
// It requires admin privileges. db.labels() and db.relationshipTypes() omit unused tokens.
CALL db.stats.retrieve('TOKENS') YIELD data
RETURN data.labels AS labels, data.relationshipTypes AS types, data.propertyKeys AS properties

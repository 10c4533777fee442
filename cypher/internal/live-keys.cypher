// The index-backed node constraints: uniqueness and key constraints.
SHOW CONSTRAINTS YIELD entityType, labelsOrTypes, properties, ownedIndex
WHERE entityType = 'NODE' AND ownedIndex IS NOT NULL
RETURN labelsOrTypes[0] AS label, size(properties) AS parts, properties

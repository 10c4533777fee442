// The ids and names of the nodes of a live graph that have a model's vectors.
// $text (text): the id, key or name to match, or null for no filter
// $name_properties (list): the property keys that may hold a display name
// $limit (integer): the maximum number of nodes
MATCH (n:__label__)
WITH n.__id__ AS id,
     toStringOrNull(head([p IN $name_properties WHERE n[p] IS NOT NULL | n[p]])) AS name
WHERE id IS NOT NULL AND ($text IS NULL OR $text IN [id, name] OR id ENDS WITH ':' + $text)
WITH id, name ORDER BY id = $text DESC, id LIMIT $limit
RETURN collect([id, name]) AS nodes

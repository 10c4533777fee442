// The entity ids and vectors of the given nodes.
// $numbers (list): the internal node ids
UNWIND $numbers AS number
MATCH (n) WHERE id(n) = number
RETURN number, coalesce(n.__id__, n.id) AS id, n.__property__ AS vector

// A page of the internal ids of the nodes with a label, in ascending order.
// $after (integer): the last internal id of the previous page
// $limit (integer): the page size
MATCH (n:__label__) WHERE id(n) > $after
WITH id(n) AS number ORDER BY number LIMIT $limit
RETURN collect(number) AS numbers

// A page of all internal node ids, in ascending order. The ids have gaps, so a range does not work.
// $after (integer): the last internal id of the previous page
// $limit (integer): the page size
MATCH (n) WHERE id(n) > $after
WITH id(n) AS number ORDER BY number LIMIT $limit
RETURN collect(number) AS numbers

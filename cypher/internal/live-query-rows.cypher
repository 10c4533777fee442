// Suffix for a user query: returns internal node ids instead of whole nodes.
// $is_dated (boolean): whether the query returns a time column
// Reading from a mixed-type list defers type errors from the compiler to the check below.
WITH [head, relation, tail, __time__, 0, ''] AS row
WITH row[0] AS head, row[1] AS relation, row[2] AS tail, row[3] AS time
WHERE head IS NOT NULL AND relation IS NOT NULL AND tail IS NOT NULL
WITH *, head IS :: NODE AND tail IS :: NODE AND relation IS :: STRING | RELATIONSHIP AS fits
RETURN CASE WHEN fits THEN id(head) END AS head, CASE WHEN fits THEN id(tail) END AS tail,
       CASE WHEN relation IS :: RELATIONSHIP THEN type(relation) ELSE relation END AS relation,
       CASE WHEN $is_dated THEN time END AS time,
       CASE WHEN NOT fits THEN replace(
         valueType(head) + ', ' + valueType(relation) + ' and ' + valueType(tail), ' NOT NULL', ''
       ) END AS fault

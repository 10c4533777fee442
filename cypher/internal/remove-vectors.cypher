// Removes a batch of vectors.
// $limit (integer): the maximum number of nodes
MATCH (e:__label__)
WITH e LIMIT $limit
REMOVE e.__property__, e.__id__, e:__label__
RETURN count(*) AS removed

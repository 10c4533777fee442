// Removes the vectors of the given nodes.
// $numbers (list): the internal node ids
UNWIND $numbers AS number
MATCH (e) WHERE id(e) = number AND e:__label__
REMOVE e.__property__, e.__id__, e:__label__

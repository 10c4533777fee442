// Creates facts. Each entity is looked up once, and one query plan covers all relationship types.
// $graph (text): the graph name
// $ids (list): the ids of the entities in this batch
// $groups (list): per type and split, the indices into $ids of the heads and the tails
{{find-batch-nodes}}
UNWIND $groups AS group
WITH nodes, group.type AS type, group.split AS split, group.head AS heads, group.tail AS tails
UNWIND range(0, size(heads) - 1) AS i
WITH nodes[heads[i]] AS h, nodes[tails[i]] AS t, type, split
CREATE (h)-[:$(type) {kgdb: true, split: split}]->(t)
RETURN count(*) AS written

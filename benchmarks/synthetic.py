"""Seeded, synthetic graphs in the shape of FB1M: python benchmarks/synthetic.py FILE [SCALE] [SEED]

At scale 1 there are 1,000,000 entities, 25,000 relations and 17,000,000 triples. Entities have
types, and within a type lie in communities along a ring. A base relation joins two types, and takes
each community to one other. The other relations follow from planted rules: inverse, implied and
composed. Sizes of types and relations, and degrees, follow power laws.
"""

import sys

import numpy as np
import polars as pl

from kgdb.graph import Graph

ENTITY_COUNT, RELATION_COUNT, TRIPLE_COUNT = 1_000_000, 25_000, 17_000_000
RELATIONS_PER_TYPE, COMMUNITY_SIZE = 50, 100
# Fraction of the relations that each kind of rule derives, and the confidence of a rule.
INVERSE, IMPLIED, COMPOSED, CONFIDENCE = 0.05, 0.1, 0.15, 0.7
# Fraction of base triples whose tail is in a random community of its type.
NOISE = 0.1
COLUMNS = ["head", "relation", "tail"]


def compute_zipf_probabilities(count, exponent):
    probabilities = np.arange(1, count + 1) ** -exponent
    return probabilities / probabilities.sum()


class EntityTypes:
    """Entity types, each a consecutive range of communities."""

    def __init__(self, entities, count):
        communities = entities // COMMUNITY_SIZE
        self.probabilities = compute_zipf_probabilities(count, 1.0)
        self.sizes = 1 + (self.probabilities * (communities - count)).astype(int)
        self.sizes[0] += communities - self.sizes.sum()
        self.offsets = np.cumsum(self.sizes) - self.sizes

    def get_entity_ids(self, types, ring_position, community_position):
        """Return entities of `types` at the given positions, both in [0, 1)."""
        community = self.offsets[types] + (ring_position * self.sizes[types]).astype(int)
        return (community * COMMUNITY_SIZE + community_position * COMMUNITY_SIZE).astype(np.int32)


def generate_base_triples(types, relation_types, count, rng):
    """Return the triples of the base relations. The first rows make every entity a head."""
    relations = len(relation_types)
    all_entities = np.arange(types.sizes.sum() * COMMUNITY_SIZE, dtype=np.int32)
    entity_types = np.repeat(np.arange(len(types.sizes)), types.sizes * COMMUNITY_SIZE)
    sampled_relations = rng.choice(relations, count, p=compute_zipf_probabilities(relations, 0.9))
    sampled_relations[: 4 * relations] = np.tile(np.arange(relations), 4)
    heads = types.get_entity_ids(
        relation_types[sampled_relations, 0], rng.random(count), rng.random(count) ** 2
    )
    heads, relation = (
        np.r_[all_entities, heads],
        np.r_[entity_types, sampled_relations].astype(np.int32),
    )

    head_types, count = relation_types[relation, 0], len(heads)
    ring_position = (heads // COMMUNITY_SIZE - types.offsets[head_types] + 0.5) / types.sizes[
        head_types
    ]
    ring_position = (ring_position + rng.random(relations)[relation]) % 1
    ring_position = np.where(rng.random(count) < NOISE, rng.random(count), ring_position)
    # A high power crowds the tails into the first communities, which makes hubs.
    ring_position **= rng.choice([1, 1, 2, 8], relations)[relation]
    tails = types.get_entity_ids(relation_types[relation, 1], ring_position, rng.random(count) ** 4)
    return pl.DataFrame([heads, relation, tails], COLUMNS)


def generate_rule_triples(base, relation_types, relations, rng):
    """Return the triples that rules derive from `base` for the remaining relations."""
    count = relations - len(relation_types)
    kinds = rng.choice(3, count, p=np.array([INVERSE, IMPLIED, COMPOSED]) / get_rule_fraction())
    first = rng.choice(len(relation_types), count, replace=False)
    # The relation numbered as a type has every entity of that type as a head.
    rules = pl.DataFrame(
        {
            "relation": first,
            "second": relation_types[first, 1],
            "made": np.arange(len(relation_types), relations),
        }
    ).cast(pl.Int32)
    bodies = [base.join(rules.filter(kinds == kind), "relation") for kind in range(3)]
    second_hops = base.unique(["head", "relation"], keep="first")
    second_hops = second_hops.select(tail="head", second="relation", end="tail")
    derived = pl.concat(
        [
            bodies[0].select(head="tail", relation="made", tail="head"),
            bodies[1].select("head", relation="made", tail="tail"),
            bodies[2]
            .join(second_hops, ["tail", "second"])
            .select("head", relation="made", tail="end"),
        ]
    ).sort(COLUMNS)
    holds = pl.Series(rng.random(len(derived)) < CONFIDENCE)
    return derived.filter(holds | derived["relation"].is_first_distinct())


def get_rule_fraction():
    return INVERSE + IMPLIED + COMPOSED


def generate_triples(scale=1.0, seed=0):
    """Return distinct shuffled id triples, the entity count and the relation count."""
    rng = np.random.default_rng(seed)
    entities = round(ENTITY_COUNT * scale / COMMUNITY_SIZE) * COMMUNITY_SIZE
    relations, triple_count = round(RELATION_COUNT * scale), round(TRIPLE_COUNT * scale)
    types = EntityTypes(entities, max(relations // RELATIONS_PER_TYPE, 2))
    base_relation_count = relations - round(get_rule_fraction() * relations)
    relation_types = rng.choice(len(types.sizes), (base_relation_count, 2), p=types.probabilities)
    relation_types[: len(types.sizes), 0] = np.arange(len(types.sizes))
    base = generate_base_triples(types, relation_types, triple_count, rng).unique(
        maintain_order=True
    )
    rows = pl.concat([base, generate_rule_triples(base, relation_types, relations, rng)])
    rows = rows.unique(maintain_order=True)
    is_required = (
        rows["head"].is_first_distinct() | rows["relation"].is_first_distinct()
    ).to_numpy()
    kept = np.argsort(rng.random(len(rows)) - is_required)[:triple_count]
    heads, relation, tails = rows.to_numpy()[rng.permutation(kept)].T
    # Shuffled, so that neighbours are no nearer in memory than in a real graph.
    permutation = rng.permutation(entities).astype(np.int32)
    return np.column_stack([permutation[heads], relation, permutation[tails]]), entities, relations


def graph(scale=1.0, seed=0):
    rows, entities, relations = generate_triples(scale, seed)
    return Graph(
        name="synthetic",
        entities=[f"/m/{index:07d}" for index in range(entities)],
        relations=[f"/r/{index:05d}" for index in range(relations)],
        triples=pl.DataFrame(rows, COLUMNS, orient="row").sort(COLUMNS).to_numpy(order="c"),
    )


def write_graph(file, scale=1.0, seed=0):
    generated_graph = graph(scale, seed)
    rows = pl.DataFrame(generated_graph.triples, COLUMNS, orient="row").sample(
        fraction=1, shuffle=True, seed=0
    )
    generated_graph.decode_triples(rows).write_csv(file, separator="\t")
    return generated_graph


if __name__ == "__main__":
    file, scale, seed = [*sys.argv[1:], *[None, 1, 0][len(sys.argv) - 1 :]]
    print(write_graph(file, float(scale), int(seed)))

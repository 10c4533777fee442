"""Graph and publication builders, database dumps and injected interrupts."""

import json
from contextlib import contextmanager
from itertools import count

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from kgdb.db import Publication
from kgdb.graph import SPLITS, Graph


def make_triple_frame(rows):
    columns = ["head", "relation", "tail", "split"][: len(rows[0]) if rows else 3]
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")


def make_graph_from_rows(*rows, name="g", **options):
    """Build a graph from rows such as "a likes b" or "a likes b test"."""
    return Graph.from_frame(make_triple_frame([row.split() for row in rows]), name=name, **options)


def make_random_graph(seed=0, name="g", triple_count=300):
    """Return a graph with every relation category, and a relation with no training triple."""
    rng = np.random.default_rng(seed)
    sizes = {"many": (12, 12), "to one": (40, 2), "from one": (2, 40)}
    rows = [
        (f"e{rng.integers(heads)}", relation, f"e{rng.integers(tails)}", str(rng.choice(SPLITS)))
        for relation, (heads, tails) in sizes.items()
        for _ in range(triple_count // 3)
    ]
    rows += [("e1", "single", "e1", "train"), ("e1", "unseen", "e2", "test")]
    rows += [("e1", "edge", "e2", "train"), ("e1", "edge", "e3", "train")]
    rows += [("e2", "edge", "e4", "train")]
    return Graph.from_frame(
        make_triple_frame(rows),
        name=name,
        origin=f"seed {seed}",
        entities=["alone"],
        relations=["unused"],
        negatives=make_triple_frame(
            [("e1", "many", "only false", "test"), ("e2", "never", "e1", "valid")]
        ),
        entity_labels={"e1": "One", "e2": "Twin", "e3": "Twin"},
        relation_labels={"many": "Many to many"},
    )


def make_publication(graph, name="m", seed=0, dimensions=8, **overrides):
    """Return a publication for `graph` with random vectors and five links."""
    rng = np.random.default_rng(seed)
    vectors = rng.standard_normal((len(graph.entities), dimensions), np.float32)
    links = {
        "head": graph.entities[0],
        "relation": graph.relations[0],
        "tail": graph.entities[1:6],
        "score": rng.random(5),
        "probability": rng.random(5),
        "rank": range(1, 6),
    }
    fields = {
        "name": name,
        "graph": graph.name,
        "model": "complex",
        "comparator": "dot",
        "settings": {"seed": seed},
        "metrics": {"mrr": np.float32(0.5)},
        "probability_note": "As many missing as held out.",
        "entities": graph.entities,
        "vectors": vectors,
        "relations": graph.statistics.by_relation.with_columns(
            vector=pl.lit([0.5, seed + 0.0]), inverse_vector=None
        ),
        "links": pl.DataFrame(links),
    }
    return Publication(**fields | overrides)


def assert_same_graph(actual, expected):
    for field in ("name", "entities", "relations", "entity_labels", "relation_labels"):
        assert getattr(actual, field) == getattr(expected, field), field
    np.testing.assert_array_equal(actual.triples, expected.triples)
    np.testing.assert_array_equal(actual.split, expected.split)
    np.testing.assert_equal(dict(actual.negatives), dict(expected.negatives))
    for field in ("entities", "relations", "triples", "atpe", "splits"):
        assert getattr(actual.statistics, field) == getattr(expected.statistics, field), field
    assert_frame_equal(actual.statistics.by_relation, expected.statistics.by_relation)


def dump_database(database):
    """Return every node, relationship, index and constraint, including element ids."""
    queries = [
        "MATCH (n) UNWIND labels(n) + [''] AS l RETURN elementId(n), l, properties(n)",
        "MATCH (a)-[r]->(b) RETURN elementId(r), elementId(a), elementId(b), type(r), r {.*}",
        "SHOW INDEXES YIELD name, type, labelsOrTypes, properties, options",
        "SHOW CONSTRAINTS YIELD name, type, labelsOrTypes, properties",
    ]
    rows = (row for query in queries for row in database.read(query))
    return sorted(json.dumps(row, sort_keys=True, default=str) for row in rows)


def query_scalar(database, cypher):
    [row] = database.write(cypher)
    [scalar] = row.values()
    return scalar


class InjectedInterrupt(KeyboardInterrupt):
    pass


@contextmanager
def interrupt_after_writes(database, write_count):
    """Let `write_count` writes commit, then raise a `KeyboardInterrupt` from the next."""
    write, call_indices = database.write, count()

    def failing_write(*arguments, **parameters):
        if next(call_indices) >= write_count:
            raise InjectedInterrupt
        return write(*arguments, **parameters)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "write", failing_write)
        yield


def is_interrupted(database, write_count, operation):
    """Run `operation`, and return whether it attempted more than `write_count` writes."""
    try:
        with interrupt_after_writes(database, write_count):
            operation()
    except InjectedInterrupt:
        return True
    return False

"""Tests of name encoding against a reference built from sets and dicts."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from kgdb.formats.tabular import categorical
from kgdb.graph import SPLITS, Graph, vocabulary
from kgdb.graph.core import TRIPLE_COLUMNS, cast_to_categorical


@pytest.mark.parametrize("max_key", [vocabulary.MAX_KEY, 0])
@pytest.mark.parametrize("seed", range(6))
def test_from_frame_sorts_deduplicates_and_keeps_the_last_split(seed, max_key, monkeypatch):
    monkeypatch.setattr(vocabulary, "CHUNK_SIZE", 1 + seed)
    monkeypatch.setattr(vocabulary, "MAX_KEY", max_key)
    choose = random.Random(seed).choice
    names = ["b", "a", "é", "Z", "a name of more than twelve bytes"]
    rows = [(choose(names), choose("rq"), choose(names), choose(SPLITS)) for _ in range(20 * seed)]
    frame = pl.DataFrame(rows, dict.fromkeys([*TRIPLE_COLUMNS, "split"], pl.String), orient="row")
    # The categories are shared, so another frame's names must not leak into this graph.
    other = cast_to_categorical(pl.DataFrame({"head": "x", "relation": "y", "tail": "a"}))

    graph = Graph.from_frame(
        cast_to_categorical(frame) if seed % 2 else frame, name="g", entities=["alone"]
    )

    last_split = {
        row[:3]: SPLITS.index(row[3]) for row in sorted(rows, key=lambda r: SPLITS.index(r[3]))
    }
    assert graph.entities == sorted({"alone", *(name for row in rows for name in row[0:3:2])})
    assert other["head"][0] not in graph.entities
    triples = [
        (graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in graph.triples
    ]
    assert triples == sorted(last_split)
    assert ([] if graph.split is None else graph.split.tolist()) == [
        last_split[triple] for triple in triples
    ]


@pytest.mark.parametrize("slots", [0, 1, 8])
def test_cached_categorical_codes_match_a_plain_cast(slots, monkeypatch):
    monkeypatch.setattr(categorical, "MIN_CACHED_NAMES", 5)
    monkeypatch.setattr(categorical, "SLOTS_PER_NAME", slots)
    rng, coder = random.Random(slots), categorical.CategoricalEncoder()
    for size in (4, 30, 0, 30, 1, 200, 200, 30):
        names = {c: ["x" * rng.randrange(1, 60) for _ in range(size)] for c in TRIPLE_COLUMNS}
        rows = pl.DataFrame(names, dict.fromkeys(TRIPLE_COLUMNS, pl.String))
        assert_frame_equal(coder(rows), cast_to_categorical(rows))

"""Each directory of cases/ holds a small source and, in expected.json, the graph that it states."""

import json
import re
import shlex
from pathlib import Path

import pytest

from kgdb.errors import InputError
from kgdb.sources import load

CASES = Path(__file__).parent / "cases"
REFUSED_CASES = {
    "head_tail_relation_file",
    "icews_five_integer_columns",
    "weighted_edge_list_without_header",
}


def decode_triples(graph, triples):
    return sorted([graph.entities[h], graph.relations[r], graph.entities[t]] for h, r, t in triples)


@pytest.mark.parametrize("name", sorted(path.name for path in CASES.iterdir()))
def test_case_loads_as_expected(name):
    expected = json.loads((CASES / name / "expected.json").read_text())
    source, options = CASES / name / expected["source"], {}
    if name == "atomic_wide_table":
        with pytest.raises(InputError, match="ATOMIC's layout, a wide table"):
            load(source)
        return
    if name in REFUSED_CASES:
        with pytest.raises(InputError) as refusal:
            load(source)
        [options["columns"]] = shlex.split(re.search("--columns (.*)", str(refusal.value))[1])
    graph = load(source, **options)
    triples = decode_triples(graph, graph.triples)
    negatives = [row for rows in graph.negatives.values() for row in decode_triples(graph, rows)]
    entities = {name for head, _, tail in triples for name in (head, tail)}
    assert (len(entities), len(graph.relations), len(triples), len(negatives)) == (
        *(expected[key] for key in ("entities", "relations", "triples")),
        expected.get("negatives", 0),
    )
    assert entities.union(*(row[::2] for row in negatives)) == set(graph.entities)
    assert triples == sorted(expected.get("expected_triples", triples))
    assert negatives == sorted(expected.get("expected_negatives", negatives))

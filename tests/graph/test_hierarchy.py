import json
import subprocess
import sys

import networkx as nx
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import kgdb
from kgdb import cli
from kgdb.cli import hierarchy_report
from kgdb.errors import InputError
from kgdb.graph.hierarchy import create_no_hierarchy_error, find_hierarchy_relations
from tests.db.helpers import make_graph_from_rows
from tests.hierarchies import (
    HIERARCHY_RELATION_NAMES,
    NON_HIERARCHY_RELATION_NAMES,
    make_diamond_chain,
    summarize_hierarchy,
    summarize_with_networkx,
)

NODES = st.sampled_from("abcdefgh")
TRIPLES = st.lists(
    st.tuples(NODES, st.sampled_from(["P279", "P279", "skos:broader", "P31", "likes"]), NODES),
    min_size=1,
    max_size=20,
)
PETS = make_graph_from_rows(
    "dog P279 animal train",
    "dog P279 pet train",
    "cat P279 animal test",
    "animal P279 thing train",
    "pet P279 thing train",
    "rex P31 dog train",
    "fido P31 dog valid",
    "dog P31 species train",
    "rex likes fido train",
    "rex a,b pet train",
    entity_labels={"rex": "King", "dog": "Hound"},
    relation_labels={"likes": "is fond of"},
)


@given(TRIPLES)
def test_hierarchy_matches_networkx_reference(triples):
    assert summarize_hierarchy(kgdb.hierarchy(triples)) == summarize_with_networkx(triples)


@given(TRIPLES, st.integers(1, 9))
def test_tree_lists_each_concept_once_below_its_parent(triples, limit):
    hierarchy = kgdb.hierarchy(triples)
    full_tree, limited_tree = hierarchy.tree(), hierarchy.tree(limit)
    assert sorted(full_tree["concept"]) == hierarchy.concepts
    assert len(limited_tree) == min(limit, len(full_tree))
    for rows in (full_tree, limited_tree):
        path = [None]
        for row in rows.iter_rows(named=True):
            assert row["parent"] == path[row["depth"]]
            path[row["depth"] + 1 :] = [row["concept"]]
            asserted = hierarchy.edges.filter(head=row["concept"], kind="subClassOf")["tail"]
            parents = {row["parent"], *row["other_parents"]} - {None}
            assert parents == set(asserted) - {row["concept"]}
    assert (full_tree.filter(depth=0)["below"] + 1).sum() == len(full_tree)


def test_hierarchy_handles_diamonds_long_chains_and_long_cycles():
    assert len(kgdb.hierarchy(make_diamond_chain(80)).instance_closure()) == 161
    chain = [(str(i + 1), "P279", str(i)) for i in range(1200)]
    assert kgdb.hierarchy(chain).tree()["depth"].to_list() == list(range(1201))
    ring = kgdb.hierarchy([*chain, ("0", "P279", "1200")])
    assert len(ring.subclass_closure()) == 1201 * 1200
    assert ring.cycles == [ring.roots]


def test_find_hierarchy_relations_detects_standard_names():
    relations = [
        *NON_HIERARCHY_RELATION_NAMES,
        *HIERARCHY_RELATION_NAMES["subclass_of"],
        *HIERARCHY_RELATION_NAMES["instance_of"],
    ]
    detected = [[relations[i] for i in kind] for kind in find_hierarchy_relations(relations)]
    assert detected == list(HIERARCHY_RELATION_NAMES.values())


@pytest.mark.parametrize("requested", ["likes, P31", ["is fond of", "P31"], ["P31,likes", "P31"]])
def test_explicit_relations_disable_detection(requested):
    edges = kgdb.hierarchy(PETS, subclass_of=requested).edges
    assert set(edges["relation", "kind"].rows()) == {("P31", "subClassOf"), ("likes", "subClassOf")}


def test_relation_name_may_contain_a_comma():
    edges = kgdb.hierarchy(PETS, instance_of="a,b").edges
    assert edges.rows() == [("rex", "a,b", "pet", "instanceOf")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instance_of": "like"}, "no relation 'like'. Did you mean 'likes'"),
        ({"instance_of": "likes", "subclass_of": "is fond of"}, "'likes' is named both"),
        ({"subclass_of": 279}, "a string or a list, got 279"),
        ({"split": "dev"}, "no split 'dev'"),
    ],
)
def test_hierarchy_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        kgdb.hierarchy(PETS, **options)


def test_no_hierarchy_error_lists_relations_and_options():
    message = str(create_no_hierarchy_error("towns"))
    assert all(part in message for part in ["'towns'", "P279", "--instance-of", "subclass_of="])


def test_hierarchy_filters_edges_by_split():
    assert set(kgdb.hierarchy(PETS, split="train").edges["head"]) == {"animal", "dog", "pet", "rex"}
    assert kgdb.hierarchy(PETS, split="test").concepts == ["animal", "cat"]
    assert len(kgdb.hierarchy(make_diamond_chain(1), split="train").edges) == 5


def test_siblings_share_parent_and_edge_kind():
    hierarchy = kgdb.hierarchy(PETS)
    assert hierarchy.siblings("King").rows() == [("fido", "dog", "instanceOf")]
    assert hierarchy.siblings("dog").rows() == [("cat", "animal", "subClassOf")]
    with pytest.raises(InputError, match="Did you mean 'rex'"):
        hierarchy.siblings("rexx")


def test_to_networkx_exports_roles_depths_and_labels():
    exported = kgdb.hierarchy(PETS).to_networkx()
    assert exported.nodes["dog"] == {"role": "concept", "depth": 2, "label": "Hound"}
    assert exported.nodes["fido"] == {"role": "instance"}
    assert exported.edges["dog", "species", "P31"] == {"relation": "P31", "kind": "instanceOf"}
    assert nx.descendants(exported, "cat") == {"animal", "thing"}


@pytest.fixture
def run_stats(tmp_path):
    def run(triples, *options):
        file = tmp_path / "facts.csv"
        pl.DataFrame(triples, ["head", "relation", "tail"], orient="row").write_csv(file)
        result = CliRunner().invoke(cli.app, ["stats", str(file), *options], catch_exceptions=False)
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return run


def test_printed_tree_shows_a_diamond_once(capsys):
    hierarchy_report.print_hierarchy(kgdb.hierarchy(PETS))
    assert capsys.readouterr().out.splitlines() == [
        "Hierarchy (P31 as instanceOf, P279 as subClassOf): "
        "6 concepts, 2 instances, 2 roots, 0 cycles, depth 2.",
        "thing: 4 concepts below",
        "|- animal: 2 concepts below",
        "|  |- Hound (dog): 2 instances, also under pet",
        "|  `- cat",
        "`- pet",
        "species: 1 instance",
        "",
    ]


def test_stats_truncates_the_tree_in_text_but_not_in_json(run_stats):
    triples = [(f"c{i}", "under", f"c{i // 3}") for i in range(1, 500)]
    triples += [("c0", "under", "up\x1b[2J"), ("up\x1b[2J", "under", "c0")]
    text = run_stats(triples, "--subclass-of", "under")
    assert len(text.splitlines()) < 60
    assert "... and 461 more concepts" in text
    assert "Cycle: c0, up\\x1b[2J\n" in text
    report = run_stats(triples, "--subclass-of", "under", "--json")["hierarchy"]
    assert (report["concepts"], report["depth"], len(report["tree"])) == (501, 6, 501)
    assert report["relations"] == [{"kind": "subClassOf", "relation": "under", "edges": 501}]
    assert "Hierarchy" not in run_stats(triples)
    assert run_stats(triples, "--json")["hierarchy"] is None


def test_stats_prints_a_tree_without_importing_torch(tmp_path):
    (tmp_path / "facts.tsv").write_text("\n".join(map("\t".join, make_diamond_chain(2))))
    command = [sys.executable, "-X", "importtime", "-m", "kgdb", "stats", tmp_path / "facts.tsv"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "6 concepts" in process.stdout
    assert "Leakage" in process.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}

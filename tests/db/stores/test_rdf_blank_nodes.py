"""Blank nodes in repeated imports of an edited file."""

from itertools import count, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgdb import db, sources
from kgdb.db import schema
from kgdb.db.stores.rdf.blank_node_matching import match_blank_nodes
from kgdb.db.stores.rdf.reading import read_rdf_graph
from kgdb.pipeline.rdf import import_rdf
from tests.db.helpers import is_interrupted, query_scalar
from tests.db.stores.test_rdf import export  # noqa: F401
from tests.formats.rdf.helpers import (
    PEOPLE,
    assert_same_rdf_graph,
    read_canonical_quads,
    write_turtle,
)

pytestmark = pytest.mark.shared_schema

ADDRESS = "ex:ann ex:home [ a ex:Flat ; ex:city 'Bath' ; ex:in [ ex:code 1 ] ] . "
LIST = "ex:ann ex:ranks ( ex:bob 2 ex:cy ) . "
NAMED_GRAPH = "_:g { ex:ann ex:knows ex:bob ; ex:age 3 } "
ROOT = "[] a ex:Note ; ex:text 'a' ; ex:by ex:ann . "
ORIGINAL = ADDRESS + LIST + NAMED_GRAPH + ROOT
EXTENDED = (
    "ex:bob ex:home [ ex:city 'York' ] . "
    + ROOT.replace("'a'", "'a', 'b'")
    + NAMED_GRAPH
    + LIST
    + ADDRESS.replace("Flat", "Flat, ex:House")
)


@pytest.fixture
def import_text(local_database, tmp_path):
    def import_text(text, name="a.trig"):
        return import_rdf(local_database, write_turtle(tmp_path, text, name), graph="g")

    return import_text


def remove_recorded_scopes(database):
    """Make the record that of a version of kgdb that did not record scopes."""
    database.write("MATCH (g:KgdbGraph) REMOVE g.blank_scopes")


@pytest.mark.parametrize("has_scopes", [True, False])
def test_import_reuses_blank_nodes(local_database, import_text, export, tmp_path, has_scopes):  # noqa: F811
    path = tmp_path / "a.trig"
    for text in (ORIGINAL, ORIGINAL, f"# comment\n{ORIGINAL}", EXTENDED):
        report = import_text(text)
        assert report.removed == 0
        assert read_canonical_quads(export(local_database)) == read_canonical_quads(path)
        expected = sources.load(path, name="g", plumbing=True)
        assert_same_rdf_graph(read_rdf_graph(local_database, "g", plumbing=True), expected)
        assert report.entities == len(expected.entities)
        blank_ids = "MATCH (r:Resource) WHERE r.uri STARTS WITH 'bnode:' RETURN collect(r.id)"
        assert set(query_scalar(local_database, blank_ids)) < set(expected.entities)
        if not has_scopes:
            remove_recorded_scopes(local_database)
    assert query_scalar(local_database, "MATCH (h:ex__House&ex__Flat) RETURN h.ex__city") == "Bath"


def test_import_without_replace_removes_no_triple(local_database, import_text, export, tmp_path):  # noqa: F811
    import_text(ORIGINAL)
    edited = (
        ADDRESS.replace("Bath", "Hull")
        + LIST.replace(" 2 ", " ")
        + NAMED_GRAPH.replace("3", "4")
        + ROOT.replace("'a'", "'b'")
    )
    assert import_text(edited).removed == 0
    both = read_canonical_quads(
        tmp_path / "a.trig", write_turtle(tmp_path, ORIGINAL, "original.trig")
    )
    assert read_canonical_quads(export(local_database)) == both
    assert import_text(f"# comment\n{edited}").written == 0
    assert read_canonical_quads(export(local_database)) == both


@pytest.mark.parametrize("has_scopes", [True, False])
def test_import_separates_files(local_database, import_text, export, tmp_path, has_scopes):  # noqa: F811
    texts = {"a.ttl": PEOPLE, "b.ttl": PEOPLE, "c.ttl": ADDRESS}
    for name, text in texts.items():
        import_text(text, name)
    if not has_scopes:
        remove_recorded_scopes(local_database)
    for name, text in [*texts.items()] * 2:
        report = import_text(f"# comment\n{text}", name)
        assert (report.written, report.removed) == (0, 0)
    assert import_text(ADDRESS, "new.ttl").written == 5
    expected = read_canonical_quads(*(tmp_path / name for name in [*texts, "new.ttl"]))
    assert read_canonical_quads(export(local_database)) == expected


def test_import_keeps_user_edits_and_absent_nodes(local_database, import_text):
    import_text(ADDRESS + ROOT)
    local_database.write("MATCH (f:ex__Flat) SET f.ex__city = 'Ely', f.note = 'checked'")
    report = import_text(ADDRESS)
    assert report.removed == 0
    flats = query_scalar(local_database, "MATCH (f:ex__Flat) RETURN collect([f.ex__city, f.note])")
    assert sorted(flats) == [["Bath", None], ["Ely", "checked"]]
    assert import_text(ROOT + ADDRESS).written == 0
    assert query_scalar(local_database, "MATCH (n:ex__Note) RETURN count(n)") == 1


def test_import_resumes_after_renaming(local_database, import_text, export, tmp_path, monkeypatch):  # noqa: F811
    # Dropping the schema would empty the query cache in each iteration.
    monkeypatch.setattr(schema, "drop_unused_schema", lambda _: None)
    for write_count in count(1):
        import_text(NAMED_GRAPH + ADDRESS + LIST)
        text = LIST + ADDRESS.replace("ex:code 1", "ex:code 1 ; ex:in ex:uk") + NAMED_GRAPH
        if not is_interrupted(local_database, write_count, lambda text=text: import_text(text)):
            break
        import_text(text)
        assert read_canonical_quads(export(local_database)) == read_canonical_quads(
            tmp_path / "a.trig"
        )
        db.unload(local_database, "g")
    assert write_count > 3


def build_readings(scope, values):
    return [
        quad
        for index, number in enumerate(values)
        for quad in [
            ("urn:sensor", "urn:reading", f"_:{scope}-{index}", None, None),
            (f"_:{scope}-{index}", "urn:value", str(number), "", None),
        ]
    ]


@pytest.mark.parametrize("size", [1, 20])
def test_match_retains_nodes_whose_values_differ(size):
    old = build_readings("old", range(size))
    matching = match_blank_nodes(old, build_readings("new", range(1, size + 1)))
    assert matching.retained_ids == {"_:old-0"}
    assert matching.renames == {f"_:old-{i}": f"_:new-{i - 1}" for i in range(1, size)}


@given(st.permutations(range(12)))
def test_match_resolves_relabelled_list_with_repeated_items(labels):
    def build_list(ids):
        return [
            *((id, "urn:first", "0", "", None) for id in ids),
            *((id, "urn:rest", rest, None, None) for id, rest in pairwise(ids)),
        ]

    old_ids, new_ids = [f"_:old-{i}" for i in range(12)], [f"_:new-{i}" for i in labels]
    matching = match_blank_nodes(build_list(old_ids), build_list(new_ids))
    assert matching.renames == dict(zip(old_ids, new_ids, strict=True))


def test_match_retains_the_node_of_another_subject():
    old = build_readings("old", [1])
    new = [
        ("urn:other", *quad[1:]) if quad[3] is None else quad for quad in build_readings("n", [1])
    ]
    assert match_blank_nodes(old, new).retained_ids == {"_:old-0"}


TERMS = st.sampled_from(["urn:a", "urn:b", *(f"_:{{}}-{index}" for index in range(6))])
TRIPLES = st.tuples(TERMS, st.sampled_from(["urn:p", "urn:q"]), TERMS)


@given(st.lists(TRIPLES.filter(lambda triple: "_:" in triple[0] + triple[2])), st.data())
def test_match_is_exact_for_reordered_triples(triples, data):
    old, new = (
        [(s.format(scope), p, o.format(scope), None, None) for s, p, o in rows]
        for scope, rows in [("old", triples), ("new", data.draw(st.permutations(triples)))]
    )
    ids = {term for quad in old for term in quad[:3] if term.startswith("_:")}
    assert match_blank_nodes(old, new).renames == {id: id.replace("old", "new") for id in ids}


BLANK_TRIPLES = st.lists(TRIPLES.filter(lambda triple: "_:" in triple[0] + triple[2]), max_size=8)


@given(BLANK_TRIPLES, BLANK_TRIPLES)
def test_match_renames_only_quads_that_the_new_version_has(old_triples, added_triples):
    old, new = (
        [(s.format(scope), p, o.format(scope), None, None) for s, p, o in rows]
        for scope, rows in [("old", old_triples), ("new", old_triples[1:] + added_triples)]
    )
    renames = match_blank_nodes(old, new).renames
    renamed = {tuple(renames.get(term, term) for term in quad) for quad in old}
    assert renamed - set(old) <= set(new)
    assert len(renamed) == len(set(old))

import pytest

from kgdb.errors import InputError
from kgdb.graph.name_index import NameIndex

NAME_INDEX = NameIndex(
    "entity",
    ["007", "Paris", "Q1", "Q2", "Q3", "Q4", "paris"],
    {"Q1": "Paris", "Q2": "Springfield", "Q3": "Springfield", "Q4": "Albert Einstein"},
)


@pytest.mark.parametrize(
    ("name", "expected_index"),
    [
        ("007", 0),
        ("Paris", 1),
        ("paris", 6),
        ("Albert Einstein", 5),
        ("ALBERT einstein", 5),
        ("q2", 3),
    ],
)
def test_resolve_name_prefers_ids_then_labels_then_case_insensitive_matches(name, expected_index):
    assert NAME_INDEX.resolve_name(name) == expected_index


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Springfield", "fits 2 ids: 'Q2', 'Q3'"),
        ("PARIS", "fits 3 ids: 'Paris', 'Q1', 'paris'"),
        ("Albert Einstien", "no entity 'Albert Einstien'. Did you mean 'Albert Einstein'"),
        ("bert", "contain it: 'Albert Einstein'"),
        ("zzz", "look like '007'"),
    ],
)
def test_resolve_name_suggests_alternatives_for_unknown_or_ambiguous_names(name, message):
    with pytest.raises(InputError, match=message):
        NAME_INDEX.resolve_name(name)


def test_resolve_name_accepts_a_label_equal_to_its_id():
    assert NameIndex("relation", ["Knows"], {"Knows": "knows"}).resolve_name("KNOWS") == 0


def test_resolve_names_keeps_order_and_rejects_a_string():
    assert NAME_INDEX.resolve_names(["Q4", "007", "Q4"]).tolist() == [5, 0, 5]
    with pytest.raises(InputError, match="list of entity names"):
        NAME_INDEX.resolve_names("Q4")


def test_resolve_name_normalizes_unicode():
    assert NameIndex("entity", ["a", "Sa\u0303o\xa0Paulo"], {}).resolve_name("São Paulo") == 1


def test_resolve_name_accepts_an_unambiguous_key():
    ids = ["Film:1", "Film:a:b", "Person:1", "Person:2", "Person:3", "`a:``b`:4"]
    names = NameIndex("entity", ids, {"Film:1": "Heat", "Person:3": "2"})
    assert names.resolve_names(["A:B", "3", "4", "person:1"]).tolist() == [1, 4, 5, 2]
    with pytest.raises(InputError, match=r"fits 2 ids: 'Film:1' \(Heat\), 'Person:1'\."):
        names.resolve_name("1")
    with pytest.raises(InputError, match=r"fits 2 ids: 'Person:2', 'Person:3'\."):
        names.resolve_name("2")

"""A model reads later tables as it read its source, and asks if a reading has changed."""

import polars as pl
import pytest

import kgdb
from kgdb.errors import InputError
from kgdb.formats.tabular.in_memory import read_any_triples
from kgdb.graph.operations import get_named_triples

ROWS = [(f"n{i}", "knows", f"n{(i + step) % 50}") for i in range(50) for step in (1, 2, 3)]


def write_rows(path, rows):
    path.write_text("\n".join(map(",".join, rows)))
    return path


def train(source, **options):
    return kgdb.train(source, "distmult", epochs=1, dim=8, calibrate=False, **options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("source") / "reversed.csv", ROWS)


@pytest.fixture(scope="module")
def saved_directory(source):
    train(source, columns="tail,relation,head").save(source.with_name("model"))
    return source.with_name("model")


@pytest.fixture
def model(saved_directory):
    return kgdb.open(saved_directory)


def test_own_source_is_read_as_in_training(model, source):
    assert not model.update(source).changed
    assert model.check(source)["known"].all()


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([("n1", "knows", "new")], {}),
        ([("head", "relation", "tail"), ("new", "knows", "n1")], {}),
        ([("new", "n1", "knows")], {"columns": "head,tail,relation"}),
    ],
)
def test_other_table_has_the_saved_roles_or_its_own(model, tmp_path, rows, options):
    model.update(write_rows(tmp_path / "more.csv", rows), **options)
    assert ("new", "knows", "n1") in get_named_triples(model.graph).rows()
    assert model.graph.table_options == {"columns": "tail,relation,head"}


def test_checked_table_with_types_has_the_ids_of_the_model():
    rows = [(head[1:], "Node", relation, tail[1:], "Node") for head, relation, tail in ROWS]
    frame = pl.DataFrame(rows, ["head", "head_type", "relation", "tail", "tail_type"], orient="row")
    assert read_any_triples(frame, kgdb.load(frame))["head"][0] == "0"
    assert read_any_triples(frame, kgdb.load([("Node:0", "r", "Tag:0")]))["head"][0] == "Node:0"


def test_listed_triples_keep_their_order(model):
    model.update([("new", "knows", "n1")])
    assert ("new", "knows", "n1") in get_named_triples(model.graph).rows()


def test_table_that_the_saved_roles_misread_is_refused(model, tmp_path):
    with pytest.raises(InputError, match="Give its own --columns"):
        model.update(write_rows(tmp_path / "more.csv", [("n1", "n9", "knows")]))


def test_update_of_an_undirected_model_adds_both_directions():
    model = train(pl.DataFrame(ROWS, orient="row"), undirected=True)
    assert model.update([("new", "knows", "n1")]).new_facts == 2


def test_changed_direction_or_prefix_needs_confirmation(model, source):
    with pytest.raises(InputError, match="150 triples of 'knows' in the other direction"):
        model.update(source, columns="head,relation,tail")
    prefixed_rows = [(f"t:{head}", relation, f"t:{tail}") for head, relation, tail in ROWS]
    with pytest.raises(InputError, match="differ by a prefix"):
        model.update(prefixed_rows)
    assert model.update(prefixed_rows, confirm=True).new_entities == 50

import csv
import datetime
import gzip
import io

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgdb
from kgdb.errors import InputError
from kgdb.pipeline.loading import join_graphs
from kgdb.utils import progress

TRIPLES = [("007", "knows", "bo"), ("bo", "is a", "city")]
EXPECTED_LITERALS = [("007", "age", "40"), ("007", "land", "NA"), ("bo", "age", "1.10")]
WIDE_COLUMNS = {"age": ["40", "1.10"], "land": ["NA", None]}


def load_literals(attributes):
    return kgdb.load(TRIPLES, attributes=attributes).literals().rows()


@pytest.fixture
def write_file(tmp_path):
    def write_file(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write_file


def test_attributes_add_no_entities_or_triples():
    base_graph = kgdb.load(TRIPLES)
    graph = kgdb.load(
        base_graph, attributes=[*EXPECTED_LITERALS[::-1], *EXPECTED_LITERALS, ("ghost", "age", 1)]
    )
    assert graph.attributes.rows() == [(0, "age", "40"), (0, "land", "NA"), (1, "age", "1.10")]
    assert (
        graph.attributes.dtypes == base_graph.attributes.dtypes == [pl.Int32, pl.String, pl.String]
    )
    assert base_graph.attributes.is_empty()
    assert (graph.entities, graph.relations) == (base_graph.entities, base_graph.relations)
    assert np.array_equal(graph.triples, base_graph.triples)


@pytest.mark.parametrize(
    "text",
    [
        "007\tage\t40\n007\tland\tNA\nbo\tage\t1.10\n",
        "ghost,age,3\n007,age,40\n007,land,NA\nbo,age,1.10\nbo,land,\nghost,kind,node\n",
        "Value;Entity;Name\n40;007;age\nNA;007;land\n1.10;bo;age\n",
        "who,attribute,value\n007,age,40\n007,land,NA\nbo,age,1.10\n",
        "subject,predicate,object\n007,age,40\n007,land,NA\nbo,age,1.10\n",
        "\ufeffPeople, in May\r\nage,ID,land\r\n40,007,NA\r\n,,\r\n1.10,bo,\r\n",
        ",id,age,land\n0,007,40,NA\n1,bo,1.10,\n",
        "person\tage\tland\n007\t40\tNA\nbo\t1.10\t\n",
    ],
)
def test_load_reads_long_and_wide_attribute_files(write_file, text):
    assert load_literals(write_file(text)) == EXPECTED_LITERALS


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame(EXPECTED_LITERALS, orient="row"),
        pl.LazyFrame({"id": ["007", "bo"], **WIDE_COLUMNS}),
        pd.DataFrame(EXPECTED_LITERALS),
        pd.DataFrame(WIDE_COLUMNS, index=["007", "bo"]),
        pd.DataFrame({**WIDE_COLUMNS, "person": ["007", "bo"]}).set_index("person"),
        {"007": {"age": 40, "land": "NA"}, "bo": {"age": "1.10"}},
    ],
)
def test_load_reads_in_memory_attribute_tables(table):
    assert load_literals(table) == EXPECTED_LITERALS


def test_load_reads_nested_and_flat_json_attributes(write_file):
    nested = '{"007": {"age": 40, "land": ["NA"]}, "bo": {"age": 1.10, "land": null}}'
    assert load_literals(write_file(nested, "any.json")) == EXPECTED_LITERALS
    flat = write_file('{"bo": ["b", "a"], "007": []}', "kind.json")
    assert load_literals(flat) == [("bo", "kind", "a"), ("bo", "kind", "b")]


def test_attribute_values_are_normalized_to_strings():
    values = [True, 7, 8.0, np.float64(0.5), datetime.date(2020, 1, 2), ["x", ("y",)], None, np.nan]
    rows = load_literals([("bo", "v", value) for value in [*values, " "]])
    assert [value for *_, value in rows] == ["0.5", "2020-01-02", "7", "8", "true", "x", "y"]


cell_values = st.sampled_from(
    ["", "007", "1,5", "a;b", 'say "hi"', "NA", "id", "value", "bo", "é é"]
)


@given(
    values=st.lists(st.tuples(cell_values, cell_values), min_size=3, max_size=3),
    separator=st.sampled_from(",;\t"),
    is_wide=st.booleans(),
)
def test_attribute_csv_round_trip(tmp_path_factory, values, separator, is_wide):
    wide = [
        (entity, "1", *row_values)
        for entity, row_values in zip(["007", "bo", "city"], values, strict=True)
    ]
    long = [
        (entity, name, value)
        for entity, *row_values in wide
        for name, value in zip("abc", row_values, strict=True)
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", *"abc"), *wide] if is_wide else long)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    assert load_literals(path) == [row for row in long if row[2]]


def test_load_notes_inferred_entity_column_and_unknown_entities(write_file):
    events = []
    with progress.use_listener(events.append):
        load_literals(write_file("person,age\nbo,3\nghost,4\n"))
    first, second = (event.text for event in events if isinstance(event, progress.Note))
    assert "took the column 'person' for the entities" in first
    assert "1 of its 2 entities, such as 'ghost'" in second


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,age\n7,40\n", "describes no entity of 'graph'.*'7'.*'007'"),
        ("a.csv", "id,age\n", "holds no values"),
        ("a.csv", "", "is empty"),
        ("a.csv", "bo\n007\n", "fewer than two columns"),
        ("a.csv", "bo,40\n007,3\n", "line 1: the table needs a header"),
        ("a.csv", "city,age,land\nbo,3,NA\n", "line 1: the table needs a header"),
        ("a.csv", "ghost,size,1\nbo,age,3\nbo,land,NA\n", "line 1: the table needs a header"),
        ("a.csv", ",home,age\n007,bo,3\n", "line 1: the table needs a header"),
        ("a.csv", "id,age\nbo,1\n007,4,5\n", "line 3: expected 2 fields"),
        ("a.csv", "id,age\nbo,1\n,4\n", "line 3: the entity is empty"),
        ("a.csv", "entity,name,value\nbo,,1\n", "line 2: the name is empty"),
        ("a.xlsx", "PK", "is no workbook"),
        ("a.ttl", "", "is RDF, which kgdb does not read as a table of attributes"),
        ("a.json", "[1]", "no object"),
        ("a.json", '{"bo": ', "line 1 column"),
        ("a.json", '{"bo": {"home": {"land": 1}}}', "attribute 'home' of 'bo'"),
    ],
)
def test_load_rejects_invalid_attribute_files(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        load_literals(write_file(text, name))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (3, "type int"),
        ([], "holds no values"),
        ([("bo", "age")], r"Give \(entity, name, value\)"),
        ([(7.0, "age", 1)], "neither text nor whole numbers"),
        ([(None, "age", 1)], "Row 0 .* the entity is empty"),
        (pl.DataFrame({"id": ["bo"]}), "fewer than two columns"),
    ],
)
def test_load_rejects_invalid_attribute_tables(table, message):
    with pytest.raises(InputError, match=message):
        load_literals(table)


def test_directory_attribute_file_is_not_read_as_triples(write_file, tmp_path):
    write_file("007,knows,bo\n", "facts.csv")
    rows = "".join(f"{','.join(row)}\n" for row in EXPECTED_LITERALS)
    (tmp_path / "attributes.csv.gz").write_bytes(gzip.compress(rows.encode()))
    graph = kgdb.load(tmp_path)
    assert (graph.entities, graph.literals().rows()) == (["007", "bo"], EXPECTED_LITERALS)


def test_loader_file_adds_attributes(write_file):
    write_file("007,knows,bo\n", "facts.csv")
    write_file("id,age\n007,40\nbo,1.10\n", "ages.csv")
    write_file('{"007": "NA", "ghost": "FR"}', "more.json")
    loader = '[[triples]]\npath = "facts.csv"\n[[attributes]]\npath = "ages.csv"\n'
    loader_path = write_file(loader + '[[attributes]]\npath = "more.json"\nname = "land"', "a.toml")
    assert kgdb.load(loader_path).literals().rows() == EXPECTED_LITERALS
    with pytest.raises(InputError, match="only a JSON file"):
        kgdb.load(write_file(loader + 'name = "age"', "b.toml"))


def test_networkx_properties_are_loaded_only_when_requested():
    source = nx.DiGraph([(1, 2)])
    source.add_node(1, land="FR", tags=["a", "b"], friend=2)
    assert kgdb.load(source).attributes.is_empty()
    graph = kgdb.load(source, properties=["tags", "land"], attributes=[(2, "age", 3)])
    expected = [("1", "land", "FR"), ("1", "tags", "a"), ("1", "tags", "b"), ("2", "age", "3")]
    assert graph.literals().rows() == expected
    assert kgdb.load(source, properties="land").literals().rows() == expected[:1]
    with pytest.raises(InputError, match=r"'lands'.*mean 'land'.*have: friend, land, tags\."):
        kgdb.load(source, properties=["lands"])
    with pytest.raises(InputError, match="The nodes have none"):
        kgdb.load(graph.to_networkx(), properties=["kgdb_attributes"])
    with pytest.raises(InputError, match="Neo4j or networkx"):
        kgdb.load(TRIPLES, properties=["land"])


def test_merged_graph_has_attributes_of_both_inputs():
    first = kgdb.load(TRIPLES, attributes=EXPECTED_LITERALS)
    second = kgdb.load([("0", "knows", "bo")], attributes=[("0", "age", "1"), EXPECTED_LITERALS[2]])
    assert join_graphs(first, second).literals().rows() == [("0", "age", "1"), *EXPECTED_LITERALS]

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgdb.errors import InputError
from kgdb.formats.tabular.records import RecordTable
from kgdb.sources import load
from kgdb.sources.keys import build_row_keys

LOADER = """
[[nodes]]
path = "stores.csv"
type = "Store"
key = "id"
name = ["chain", "city"]
attributes = ["city"]
references = [{ column = "parent", to = "Store" }]

[[nodes]]
path = "shelves.tsv"
type = "Shelf"
key = ["store", "number"]
[[nodes.references]]
column = "store"
to = "Store"
relation_name = "in"

[[nodes]]
path = "products.csv"
type = "Product"
key = "ID"

[[edges]]
path = "stock.csv"
head = ["store", "shelf"]
head_type = "Shelf"
tail = "product"
tail_type = "Product"
relation = "how"
"""
FILES = {
    "kgdb.toml": LOADER,
    "stores.csv": "id,chain,city,parent,size\n1,Corner,Oslo,,9\n007,Corner,,1,8\nNA,,,007,7\n",
    "shelves.tsv": "store\tnumber\n1\t1\nNA\t1\n",
    "products.csv": "id\n1\n1e5\nunsold\n",
    "stock.csv": "store,shelf,product,how\n1,1,1,holds\nNA,1,1e5,shows\n",
}
EXPECTED_TRIPLES = {
    "Store:007 parent Store:1",
    "Store:NA parent Store:007",
    "Shelf:1:1 in Store:1",
    "Shelf:NA:1 in Store:NA",
    "Shelf:1:1 holds Product:1",
    "Shelf:NA:1 shows Product:1e5",
}


def test_loader_joins_node_and_edge_tables(write_directory, format_triples):
    directory = write_directory(FILES)
    graph = load(directory / "kgdb.toml")
    assert format_triples(graph) == EXPECTED_TRIPLES == format_triples(load(directory))
    assert (graph.name, graph.origin) == ("shop", str(directory))
    assert graph.get_named_types().rows() == [(name, name.split(":")[0]) for name in graph.entities]
    assert "Product:unsold" in graph.entities
    assert graph.entity_labels == {"Store:1": "Corner Oslo", "Store:007": "Corner"}
    assert graph.literals().rows() == [("Store:1", "city", "Oslo")]
    entity_ids = graph.entity_names.resolve_names(["corner oslo", "store:1"])
    assert [graph.entities[i] for i in entity_ids] == ["Store:1"] * 2


@pytest.mark.parametrize(
    ("name", "rows", "note", "extra"),
    [
        (
            "stock.csv",
            "1,1,7,r\n1,1,8,r\n",
            "4 ('7'): product is no key of Product, so no edge (2 of 4 rows)",
            "",
        ),
        ("stock.csv", "1,1,NULL,r\n1,1,,r\n", "line 4: no product, so no edge (2 of 4 rows)", ""),
        ("stock.csv", "1,,1,r\n", "line 4: no store, shelf, so no edge", ""),
        ("stock.csv", "1,1,1,\n", "line 4: no how, so no edge", ""),
        ("stock.csv", "1,1,1.0,r\n", "read product as a whole number", "Shelf:1:1 r Product:1"),
        ("stores.csv", "Total,,,,24\n", "If it is a sum", ""),
        ("stores.csv", ",a,b,1,2\n", "line 5: no id, so no node", ""),
        ("stores.csv", "1,a,b,NA,2\n", "line 5 ('1'): id repeats", "Store:1 parent Store:NA"),
    ],
)
def test_irregular_rows_are_noted(
    write_directory, format_triples, get_notes, name, rows, note, extra
):
    graph = load(write_directory(FILES | {name: FILES[name] + rows}) / "kgdb.toml")
    assert format_triples(graph) == EXPECTED_TRIPLES | ({extra} - {""})
    assert note in get_notes()
    assert graph.entity_labels["Store:1"] == "Corner Oslo"


def test_tables_of_one_type_and_triples_share_nodes(write_directory, format_triples, get_notes):
    extra = '[[nodes]]\npath="new.csv"\ntype="Product"\nkey="code"\n[[triples]]\npath="more.txt"'
    files = {"kgdb.toml": LOADER + extra, "new.csv": "code\n1\n2\n", "more.txt": "Product:2 is new"}
    graph = load(write_directory(FILES | files) / "kgdb.toml")
    assert format_triples(graph) == EXPECTED_TRIPLES | {"Product:2 is new"}
    assert ("Product:2", "Product") in graph.get_named_types().rows()
    assert "new.csv, line 2 ('1'): another Product table has this key" in get_notes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('tail_type = "Product"', 'tail_type = "Produce"', "Did you mean 'Product'"),
        ('tail = "product"', 'tail = "how"', "no how is a key of Product.*'holds'.*'1'"),
        ('tail = "product"', 'tail = "products"', "stock.csv has no column 'products'"),
        ('head = ["store", "shelf"]', 'head = "store"', "its key has 2 column"),
        ('relation = "how"', "", "either relation"),
        ('key = "ID"', "key = []", "give products.csv a key"),
        ('key = "ID"', "key = 1", "key is 1"),
        ('key = "ID"', 'key = "ID"\nsheet = "A"', "is no workbook"),
        ('\ntype = "Product"', '\ntype = "a:b"', "no ':'"),
        ('\ntype = "Product"', '\ntype = "Shelf"', "different lengths"),
        ("[[nodes.references]]", "[nodes.references]", r"\[\[nodes.references\]\]"),
        (LOADER, '[[nodes]]\npath="products.csv"\ntype="P"\nkey="id"', "nodes but no edges"),
    ],
    ids=lambda text: text[:25],
)
def test_load_rejects_invalid_node_and_edge_entries(write_directory, old, new, message):
    with pytest.raises(InputError, match=message):
        load(write_directory(FILES | {"kgdb.toml": LOADER.replace(old, new)}) / "kgdb.toml")


key_parts = st.text("a:\\", min_size=1, max_size=3)


@given(st.lists(st.tuples(key_parts, key_parts), min_size=1, unique=True))
def test_distinct_composite_keys_never_collide(rows):
    table = pl.DataFrame(rows, ["a", "b"], orient="row")
    records = RecordTable("table", pl.Series(range(len(rows))), table.to_dict())
    assert build_row_keys(records, ["a", "b"]).n_unique() == len(rows)

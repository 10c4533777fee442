"""Column roles: as requested, as guessed, and as a refusal advises them."""

import contextlib
import datetime
import itertools
import re
import shlex

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from kgdb.cli import app
from kgdb.errors import InputError
from kgdb.sources import load
from kgdb.sources.schema_inference import init

NAMES = ["Ada", "Bob", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ivy", "Jo"]
TRIPLES = [
    (NAMES[i], ("knows", "likes")[step % 2], NAMES[(i + step) % 10])
    for i in range(10)
    for step in (1, 2, 3)
]
EXPECTED = {" ".join(triple) for triple in TRIPLES}
EXPECTED_PAIRS = {f"{head} linked_to {tail}" for head, _, tail in TRIPLES}


def format_rows(pattern, header=""):
    """Format `TRIPLES` by `pattern`, in which {h}, {r} and {t} are a triple and {i} its index."""
    rows = (pattern.format(h=h, r=r, t=t, i=i, n=i % 5 + 1) for i, (h, r, t) in enumerate(TRIPLES))
    return "\n".join(filter(None, [header, *rows])) + "\n"


@pytest.fixture
def write_table(tmp_path):
    def write_table(content, name="facts.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write_table


@pytest.mark.parametrize(
    ("pattern", "header", "columns"),
    [
        ("{h},{t},{r}", "", "head,tail,relation"),
        ("{h},{t},{r}", "x,y,predicate", ["head", "tail", "relation"]),
        ("{i},{r},{t},{h},", "", "-,relation,tail,head,-"),
        ("{h},{r},{t},{i},x", "", "head,relation,tail,..."),
        ("{i},{r},{t},{h}", "", "head=4, relation=2, tail=3"),
        ("{i},{r},{t},{h}", "", {"head": 4, "relation": 2, "tail": 3}),
        ("{t},{h},{r},{i}", "source,target,how,n", "head=Target,relation=how,tail=source"),
        ("{t},{h},{r}", "1,2,3", {"head": "2", "relation": "3", "tail": "1"}),
    ],
)
def test_columns_assign_roles(write_table, format_triples, pattern, header, columns):
    path = write_table(format_rows(pattern, header))
    assert format_triples(load(path, columns=columns)) == EXPECTED
    frame = pl.read_csv(path, has_header=bool(header))
    assert format_triples(load(frame, columns=columns)) == EXPECTED
    if not header:
        assert format_triples(load(frame.rows(), columns=columns)) == EXPECTED


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("head,relaton,tail", "Did you mean 'relation'"),
        ("head,head,tail", "role head twice"),
        ("head,relation", "has no tail"),
        ("head,tail=b", "mixes two forms"),
        ("head,tail", "has 3 columns, but `columns` lists 2"),
        ("head,tail,relation,time", "has 3 columns, but `columns` lists 4"),
        ("head=1,tail=4", "tail cannot be column 4"),
        ("head=0,tail=1", "a number from 1"),
        ("head=who,tail=3", "has no column 'who'"),
        ("head,tail,weight", "line 1: the weight is not valid"),
        ("head,...,tail", "must be last"),
        ("head,tail,weight:1", "a constant is one of"),
        (3, "columns is 3"),
    ],
)
def test_invalid_columns_are_refused(write_table, columns, message):
    with pytest.raises(InputError, match=message):
        load(write_table(format_rows("{h},{r},{t}")), columns=columns)


def test_table_options_are_refused_for_other_sources(write_table):
    with pytest.raises(InputError, match="--undirected is for tables"):
        load(write_table("<a:a> <a:r> <a:b> .", "a.nt"), undirected=True)
    with pytest.raises(InputError, match="--columns does not apply to the loader file"):
        load("world", columns="head,tail")


def test_all_roles_reach_the_graph(write_table):
    path = write_table('1,U,Ada,1,I,"0,5",2024-01-02,1,test\n1,U,Ada,2,I,,,0,train\n')
    graph = load(
        path, columns="head,head_type,head_name,tail,tail_type,weight,time,truth,split,relation:r"
    )
    assert graph.to_frame().rows() == [("U:1", "r", "I:1", "test", datetime.date(2024, 1, 2), 0.5)]
    assert (graph.entity_labels, len(graph.negatives["train"])) == ({"U:1": "Ada"}, 1)
    assert graph.get_named_types().rows() == [("I:1", "I"), ("I:2", "I"), ("U:1", "U")]
    assert load(graph.to_frame()).to_frame().equals(graph.to_frame())


def test_undirected_adds_only_missing_reverse_rows():
    frame = pd.DataFrame({"source": list("abac"), "target": list("baad"), "weight": [1.0, 2, 3, 4]})
    rows = load(frame, undirected=True).to_frame().select("head", "tail", "weight").rows()
    assert sorted(rows) == [
        ("a", "a", 3),
        ("a", "b", 1),
        ("b", "a", 2),
        ("c", "d", 4),
        ("d", "c", 4),
    ]


GUESSED_TABLES = {
    "pairs": ("{h} {t}", "", EXPECTED_PAIRS),
    "commented pairs": ("{h} {t}", "# Who knows whom\n# of ten", EXPECTED_PAIRS),
    "pairs with truth labels": ("{h},{t},1", "source,target,label", EXPECTED_PAIRS),
    "pairs with descriptions": ("{h},{t},Text {i}", "from,to,description", EXPECTED_PAIRS),
    "numbered endpoints": ("0.{n},{t},{h}", "pcc,gene2,gene1", EXPECTED_PAIRS),
    "ratings": ("{n},{t},{h}", "rating,item,user", EXPECTED_PAIRS),
    "ratings with reviews": ("Text {i},{t},{h},{n}", "review,movie,user,rating", EXPECTED_PAIRS),
    "actions": ("{r},{t},{h},{i}", "action,item_id,user_id,order_id", EXPECTED),
    "triples under SNAP's comment": ("{h}\t{r}\t{t}", "# Directed graph: g", EXPECTED),
    "unknown relation column": ("{h},{t},{r}", "source,target,verb", EXPECTED),
    "provenance": ("web,{h},{t},{r}", "source,from,to,type", EXPECTED),
    "types before ids": (
        "P,{h},{r},P,{t}",
        "head_type,head_id,relation,tail_type,tail_id",
        EXPECTED,
    ),
    "unknown endpoints": ("{h},{r},{t}", "Report\nperson,relation,friend", EXPECTED),
    "R's row names": ('"{i}","{h}","{r}","{t}"', '"","V1","V2","V3"', EXPECTED),
    "pandas without an index": ("{h},{r},{t}", "0,1,2", EXPECTED),
    "Markdown": ("| {h} | {r} | {t} |", "| head | relation | tail |\n|---|:--|---|", EXPECTED),
    "periods beside endpoints": ("{h},{r},{t},200{n},2020", "head,relation,tail,from,to", EXPECTED),
    "confidences": ("{h}\t{r}\t{t}\t0.{n}", "", EXPECTED),
}


@pytest.mark.parametrize(
    ("pattern", "header", "expected"), GUESSED_TABLES.values(), ids=GUESSED_TABLES
)
def test_roles_are_guessed(write_table, format_triples, pattern, header, expected):
    assert format_triples(load(write_table(format_rows(pattern, header)))) == expected


def test_header_of_unknown_names_is_no_triple(write_table):
    rows = "".join(f"u{i},bought,p{i % 3}\n" for i in range(9))
    assert len(load(write_table("Customer,Action,Item\n" + rows)).triples) == 9
    assert len(load(write_table("Customer,Action,Item\n" + rows), header=False).triples) == 10


def test_first_rows_that_resemble_a_header_or_comment_are_kept(write_table):
    assert len(load(write_table("s,t\ns,a\na,t\n")).triples) == 3
    assert len(load(write_table("#a,r,#b\n#b,r,c\nc,r,d\n")).triples) == 3


IMPLAUSIBLE_TABLES = {
    "relation last": ("{h},{t},{r}", "", EXPECTED),
    "relation first": ("{r}\t{h}\t{t}", "", EXPECTED),
    "decimal weights": ("{h} {t} 0.{n}", "", EXPECTED_PAIRS),
    "integer weights": ("{h} {t} {n}", "", EXPECTED_PAIRS),
    "dates": ("{h},{t},2024-01-0{n}", "", EXPECTED_PAIRS),
    "ratings with times": ("{h}\t{t}\t{n}\t88125094{n}", "", EXPECTED_PAIRS),
    "row numbers": ("{i},{h},{r},{t}", "", EXPECTED),
    "years": ("{h},{r},{t},200{n}", "", EXPECTED),
    "many columns": ("x{i},{h},{r},{t},{n},{n},,{i}", "", EXPECTED),
    "unknown names": ("{h},{t},{r},{i}", "who,whom,how,line", EXPECTED),
    "two category columns": ("{h},{t},{r},red", "source,target,verb,color", EXPECTED),
    "doubtful header and order": ("{h},{t},{r}", "who,whom,how", EXPECTED),
    "years as start and end": ("{h},{r},{t},200{n},2020", "who,relation,whom,start,end", EXPECTED),
    "dates as start and end": (
        "2024-01-0{n},2025-01-01,{h},{r},{t}",
        "start_date,end_date,who,how,whom",
        EXPECTED,
    ),
    "doubtful header": ("{h},{r},{t}", "who,does,what", EXPECTED),
}


@pytest.mark.parametrize(
    ("pattern", "header", "expected"), IMPLAUSIBLE_TABLES.values(), ids=IMPLAUSIBLE_TABLES
)
def test_advice_of_a_refusal_gives_the_right_graph(
    write_table, format_triples, pattern, header, expected
):
    path = write_table(format_rows(pattern, header))
    with pytest.raises(InputError, match=r"(?s)starts:\n.*Ada") as refusal:
        load(path)
    first, *others = (shlex.split(text) for text in re.findall(r": (--.*)", str(refusal.value)))
    assert format_triples(load(path, **parse_advice(first))) == expected
    for advice in others:
        assert len(load(path, **parse_advice(advice)).triples)


@pytest.mark.parametrize(
    ("format_row", "columns"),
    [
        (lambda i: (i % 20, i * 7 % 20, i % 5 + 1), "head,tail,weight"),
        (lambda i: (i % 20, i * 7 % 20, i % 40 + 1), "head,tail,weight"),
        (lambda i: (i % 20, i * 7 % 20, i % 3), "head,tail,relation"),
        (lambda i: (i % 3, i % 20, i * 7 % 20), "relation,head,tail"),
        (lambda i: (i % 20, i * 7 % 20, i % 9 - 4, 1289241911.5 + i), "head,tail,weight,time"),
    ],
)
def test_misordered_integer_columns_are_refused(write_table, format_row, columns):
    path = write_table("\n".join(",".join(map(str, format_row(i))) for i in range(60)))
    with pytest.raises(InputError, match=f"--columns {columns}\n"):
        load(path)


def test_rdf_directory_names_its_unread_subdirectories(write_directory, get_notes):
    load(write_directory(dict.fromkeys(["a.nt", "more/b.nt"], "<a:a> <a:r> <a:b> .")))
    assert "did not read more/b.nt" in get_notes()


def parse_advice(words):
    options = {"columns": words[1]} if words[0] == "--columns" else {}
    return options | ({"header": words[-1] == "--header"} if words[-1].endswith("-header") else {})


def format_flagged_rows(header, true_value, false_value):
    values = [false_value] * 4 + [true_value] * (len(TRIPLES) - 4)
    rows = (",".join([*triple, value]) for triple, value in zip(TRIPLES, values, strict=True))
    return "\n".join([f"head,relation,tail,{header}"] * bool(header) + list(rows))


@pytest.mark.parametrize(
    "column",
    [("is_true", "True", "False"), ("truth", "T", "F"), ("negation", "0", "1"),
     ("qualifier", "", "NOT"), ("", "1", "0"), ("", "true", "false")],
)  # fmt: skip
def test_false_rows_are_no_facts(write_table, column):
    graph = load(write_table(format_flagged_rows(*column)))
    assert (len(graph.triples), len(graph.negatives["train"])) == (26, 4)


@pytest.mark.parametrize(
    "column", [("valid", "yes", "no"), ("y", "1", "0"), ("label", "positive", "negative")]
)
def test_possible_truth_column_is_refused_with_both_readings(write_table, column):
    path = write_table(format_flagged_rows(*column))
    with pytest.raises(InputError, match="may mark false triples") as refusal:
        load(path)
    advice = re.findall("--columns (.*)", str(refusal.value))
    assert [len(load(path, columns=columns).triples) for columns in advice] == [26, 30]


@pytest.mark.parametrize(
    "format_row",
    [
        lambda i: (NAMES[i], "height", f"1.{i}5"),
        lambda i: (f"/m/0{i}", f"<http://e.org/people.person.size.{'abcdef'[i % 6]}>", f"{i}.5"),
        lambda i: ("Ada", f"has_{NAMES[i].lower()}", f"x{i}"),
        lambda i: (f"a{i}", f"r{i}", f"b{i}"),
    ],
)
def test_unusual_triples_in_the_usual_order_load(write_table, format_triples, format_row):
    rows = list(map(format_row, range(10)))
    graph = load(write_table("\n".join(map("\t".join, rows))))
    assert format_triples(graph) == set(map(" ".join, rows))


def test_short_table_with_relations_last_is_refused(write_table):
    with pytest.raises(InputError, match="--columns head,tail,relation"):
        load(write_table("Ada,Up,acted_in\nBob,Heat,acted_in\nCy,Elf,directed\n"))


@pytest.mark.parametrize(
    ("last_row", "entities"),
    [
        ("1,User,r,3,Item", ["1", "2", "3"]),
        ("1,User,r,1,Item", ["Item:1", "Item:2", "User:1"]),
    ],
)
def test_types_prefix_ids_only_if_two_share_one(write_table, last_row, entities):
    rows = "1,User,r,2,Item\n" * 300
    graph = load(write_table(f"head,head_type,relation,tail,tail_type\n{rows}{last_row}"))
    assert graph.entities == entities == graph.get_named_types()["entity"].to_list()


def test_all_files_of_a_directory_agree_on_prefixes(write_directory):
    header = "head,head_type,relation,tail,tail_type\n"
    files = {"train.csv": header + "1,User,r,2,Item\n", "test.csv": header + "1,User,r,1,Item\n"}
    assert load(write_directory(files)).entities == ["Item:1", "Item:2", "User:1"]


def test_name_with_several_types_is_one_entity(write_table):
    rows = "Ada,Actor,r,Bob,Person\nBob,Actor,r,Ada,Person\n"
    assert len(load(write_table(f"head,head_type,relation,tail,tail_type\n{rows}")).entities) == 2


@pytest.mark.parametrize(
    "columns", [("citing_paper_id", "cited_paper_id"), ("parent_paper_id", "child_paper_id")]
)
def test_modifiers_give_the_direction(write_directory, format_triples, columns):
    files = {"papers.csv": "id,name\n1,A\n2,B\n", "links.csv": f"{columns[1]},{columns[0]}\n2,1\n"}
    assert format_triples(load(write_directory(files))) == {"papers:1 links papers:2"}


def test_adjacency_matrix_is_refused_by_name(write_table):
    with pytest.raises(InputError, match="adjacency matrix"):
        load(write_table(",A,B\nA,0,1\nB,1,0\n"))


def test_cli_passes_table_options(write_table):
    path = write_table("n,who,whom\n" + format_rows("{i},{h},{t}") + "x,y\n")
    options = ["--columns", "-,head,tail,relation:knows", "--header", "--undirected", "--skip-bad"]
    result = CliRunner().invoke(app, ["stats", str(path), *options])
    assert "10 entities, 1 relations, 60 triples" in result.stdout


@settings(max_examples=10)
@given(
    header=st.permutations(["customer_id", "product_id", "rating", "date"]),
    as_directory=st.booleans(),
)
def test_guess_is_independent_of_column_order(tmp_path_factory, header, as_directory):
    directory = tmp_path_factory.mktemp("order")
    values = {
        "customer_id": [1, 1, 2],
        "product_id": [1, 2, 2],
        "rating": [5, 4, 4],
        "date": ["2024-01-01"] * 3,
    }
    pl.DataFrame(values).select(header).write_csv(directory / "sales.csv")
    for name in ("customer", "product"):
        (directory / f"{name}.csv").write_text("id,name\n1,A\n2,B\n")
    rows = load(directory if as_directory else directory / "sales.csv").to_frame()
    assert rows.select("head", "tail", "weight").rows() == [
        ("customer:1", "product:1", 5),
        ("customer:1", "product:2", 4),
        ("customer:2", "product:2", 4),
    ]
    assert rows["time"].count() == 3


@pytest.mark.parametrize(("key", "reference"), itertools.permutations(["7", "7.0", "7.00"], 2))
def test_integer_keys_match_with_any_zero_fraction(write_directory, format_triples, key, reference):
    files = {"teams.csv": f"id,name\n{key},A\n", "users.csv": f"id,team_id\n1,{reference}\n"}
    assert format_triples(load(write_directory(files))) == {f"users:1 team teams:{key}"}


def test_pair_ids_that_pandas_wrote_as_floats_match_integers(write_table):
    assert load(write_table("source,target\n1,2.0\n2,1.0\n")).entities == ["1", "2"]
    assert load(write_table("head,relation,tail\n1,scores,1.0\n")).entities == ["1", "1.0"]


CELLS = st.sampled_from(
    ["a", "b", "1", "0", "0.5", "", "2024-01-01", '"', "#", "id", "user", "item", "source",
     "target", "label", "weight", ":START_ID", ":END_ID", "type(r)", "head_type"]
)  # fmt: skip


@given(rows=st.lists(st.lists(CELLS, max_size=6), max_size=10), separator=st.sampled_from(",\t "))
def test_any_table_loads_or_is_refused(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(map(separator.join, rows)))
    for options in ({}, {"skip_bad": True}, {"columns": "head,tail..."}):
        with contextlib.suppress(InputError):
            assert all(name.strip() for name in load(path, **options).entities)


def test_skip_bad_lists_each_kind_of_malformed_row(write_table, format_triples, get_notes):
    path = write_table(format_rows("{h},{r},{t}") + 'a,r\na,,b\na,r,"b\na,r,b,c\n')
    with pytest.raises(InputError, match="--skip-bad"):
        load(path)
    assert format_triples(load(path, skip_bad=True)) == EXPECTED
    assert sorted(re.findall(r"\): lines? ([\d, ]+)", get_notes())) == ["31, 34", "32", "33"]
    assert len(load([*TRIPLES, ("a", None, "b")], skip_bad=True).triples) == len(TRIPLES)


def test_unrequested_weight_column_never_stops_a_load(write_table, get_notes):
    graph = load(write_table("user,item,rating\n" + "a,b,1\n" * 3 + "a,c,high\n"))
    assert graph.get_triple_values()["weight"].to_list() == [3, None]
    assert "'high'" in get_notes()


def test_directory_names_relations_after_pair_files(write_directory, format_triples, get_notes):
    files = {"likes_1.csv": "a,b\n", "likes_2.csv": "a,c\n", "knows.csv": "from,to\nb,c\n"}
    graph = load(write_directory(files | {"2024/b.csv": "x,y\n", ".git/c.csv": ""}))
    assert format_triples(graph) == {"a likes b", "a likes c", "b knows c"}
    assert "did not read 2024/b.csv, as subdirectories" in get_notes()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"facts.csv": "a,r,b\n", "names.csv": "a,Ada\nb,Bob\n"}, "names.csv has no column of rel"),
        ({"names.csv": "".join(f"{name}1,{name}\n" for name in NAMES)}, "no name occurs twice"),
        (
            {
                "nodes.csv": "id,name\na,A\nb,B\n",
                "edges.csv": "id,head,relation,tail\n1,a,r,x\n2,b,r,y\n",
            },
            "one of its ends matches no",
        ),
    ],
)
def test_node_tables_and_edge_tables_are_not_confused(write_directory, files, message):
    with pytest.raises(InputError, match=message):
        load(write_directory(files))


OPENFLIGHTS_LOADER = """
[[nodes]]
path = "{0}/airports.dat"
header = ["id", "name"]
type = "airport"
key = "id"
name = "name"

[[edges]]
path = "{0}/routes.dat"
header = ["airline", "airline_id", "from", "from_id", "to", "to_id"]
head = "from_id"
head_type = "airport"
tail = "to_id"
tail_type = "airport"
relation = "airline"
"""


def test_loader_file_takes_table_options(write_directory, format_triples):
    triples = '[[triples]]\npath = "more.txt"\ncolumns = "tail,head"\nrelation_name = "near"\n'
    files = {
        "kgdb.toml": f"skip_bad = true\n{OPENFLIGHTS_LOADER.format('.')}{triples}undirected = true",
        "airports.dat": '1,"A, B",x\n2,C,y\n3,D\n',
        "routes.dat": "2B,4,A,1,C,2,0\n2B,4,A,1,Z,\\N,0\n",
        "more.txt": "a b\n",
    }
    graph = load(write_directory(files))
    assert format_triples(graph) == {"airport:1 2B airport:2", "a near b", "b near a"}
    assert graph.entity_labels == {"airport:1": "A, B", "airport:2": "C"}


@pytest.mark.parametrize(
    ("source", "options", "counts"),
    [
        ("openflights/routes.dat.gz", {"columns": "relation=1,head=3,tail=5"}, (3425, 568, 67_663)),
        ("northwind", {"skip_bad": True}, (1095, 9, 4884)),
        ("icews14", {}, (7128, 230, 50_295)),
        (
            "gowalla",
            {"columns": "head,tail...,head_type:user,tail_type:item"},
            (70_839, 1, 1_027_370),
        ),
        ("hetionet-subset", {}, (23_036, 7, 35_970)),
        ("nations", {}, (14, 55, 1992)),
    ],
)
def test_public_dataset_loads(data, source, options, counts):
    graph = load(data / source, **options)
    assert (len(graph.entities), len(graph.relations), len(graph.triples)) == counts


@pytest.mark.parametrize(
    ("source", "columns"),
    [
        ("openflights/routes.dat.gz", "relation=1,head=3,tail=5"),
        ("gowalla", "head,tail...,head_type:user"),
    ],
)
def test_public_dataset_is_refused_with_its_columns(data, source, columns):
    with pytest.raises(InputError, match=re.escape(f"likeliest are: --columns {columns}")):
        load(data / source)


def test_public_tables_load_through_loader_files(data, tmp_path):
    (path := tmp_path / "flights.toml").write_text(OPENFLIGHTS_LOADER.format(data / "openflights"))
    assert load(path).entity_labels["airport:1"] == "Goroka Airport"
    draft = init(data / "northwind", out=tmp_path / "northwind.toml", skip_bad=True)
    assert len(load(draft.path).triples) == 4884

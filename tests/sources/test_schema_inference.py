import csv
import json
import re
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner
from xlsxwriter import Workbook

from kgdb.cli import app
from kgdb.errors import InputError
from kgdb.sources import load
from kgdb.sources.schema_inference import init, load_tables


def format_csv(header, format_row, row_count=12):
    return "\n".join([header, *(format_row(i) for i in range(1, row_count + 1))]) + "\n"


def format_names(header="id,name", row_count=12):
    return format_csv(header, lambda i: f"{i},Name {header} {i}".replace(header, "of"), row_count)


TRADE_FILES = {
    "Categories.csv": format_names("CategoryID,CategoryName", 4),
    "Shippers.csv": format_names("ShipperID,CompanyName", 3),
    "Customers.csv": format_csv(
        "CustomerID,CompanyName,Address", lambda i: f'C{i},Firm {i},"A,\n{i}"'
    ),
    "Employees.csv": format_csv(
        "EmployeeID,LastName,FirstName,Title,ReportsTo",
        lambda i: f"{i},L{i},F{i},Clerk,{i // 2 or 'NULL'}",
    ),
    "Products.csv": format_csv(
        "ProductID,ProductName,CategoryID,UnitsOnOrder,ReorderLevel",
        lambda i: f"{i},Tea {i},{i % 4 + 1},{i % 5 + 1},{i % 3 + 1}",
    ),
    "Orders.csv": format_csv(
        "OrderID,CustomerID,EmployeeID,ShipVia,ShipName",
        lambda i: f"{i},C{i % 12 + 1},{i % 9 + 1},{i % 3 + 1},Firm {i % 12 + 1}",
        30,
    ),
    "Order Details.csv": format_csv(
        "OrderID,ProductID,Quantity", lambda i: f"{i // 2 + 1},{i % 12 + 1},{i % 3 + 1}", 50
    ),
    "README.txt": "An export",
}


def test_schema_is_inferred_for_trading_company_export(write_directory, format_triples, get_notes):
    directory = write_directory(TRADE_FILES)
    inferred = load(directory)
    assert "guessed its references" in get_notes()
    assert not (directory / "kgdb.toml").exists()
    draft = init(directory)
    assert sorted(draft.references) == [
        "Employees.ReportsTo -> Employees",
        "Order Details.OrderID -> Orders",
        "Order Details.ProductID -> Products",
        "Orders.CustomerID -> Customers",
        "Orders.EmployeeID -> Employees",
        "Orders.ShipVia -> Shippers",
        "Products.CategoryID -> Categories",
    ]
    assert (draft.edges, draft.doubts, draft.omissions) == (["Order Details"], [], [])
    graph = load(directory)
    assert format_triples(graph) == format_triples(inferred)
    assert (
        (graph.name, graph.origin) == (inferred.name, inferred.origin) == ("shop", str(directory))
    )
    assert len(graph.triples) == 11 + 12 + 3 * 30 + 50
    assert {
        "Employees:2 reports_to Employees:1",
        "Orders:1 customer Customers:C2",
    } <= format_triples(graph)
    labels = [graph.entity_labels.get(f"{kind}:1") for kind in ("Employees", "Products", "Orders")]
    assert labels == ["F1 L1", "Tea 1", None]
    assert graph.attributes.is_empty()


def format_pairs(header):
    return format_csv(
        header, lambda i: f"{i // 2 + 1},{i % 5 + 1}" + ",x" * (header.count(",") - 1)
    )


def format_id_pairs(header):
    return format_csv(header, lambda i: f"{i},{i // 2 + 1},{i % 5 + 1}")


USERS, TEAMS = {"users.csv": format_names()}, {"teams.csv": format_names()}
# The files, the expected references and the expected edge tables.
SCHEMAS = {
    "three columns each": (
        {"cities.csv": format_csv("id,name,size", lambda i: f"{i},C{i},{i}"),
         "people.csv": format_csv("id,name,city_id", lambda i: f"{i},P{i},{i % 3 + 1}")},
        ["people.city_id -> cities"], [],
    ),
    "one table": (
        {"staff.csv": format_csv("id,name,manager_id", lambda i: f"{i},S{i},{i // 2 or ''}")},
        ["staff.manager_id -> staff"], [],
    ),
    "roles": (
        USERS | {"teams.csv": format_id_pairs("id,owner_id,parent_id")},
        ["teams.owner_id -> users", "teams.parent_id -> teams"], [],
    ),
    "self join": (
        USERS | TEAMS | {"follows.csv": format_pairs("follower_id,followee_id")},
        ["follows.follower_id -> users", "follows.followee_id -> users"], ["follows"],
    ),
    "numbered ends": (
        USERS | TEAMS | {"ties.csv": format_csv("user1,to_team", lambda i: f"{i},{i % 3 + 1}")},
        ["ties.user1 -> users", "ties.to_team -> teams"], ["ties"],
    ),
    "numbered join": (
        USERS | TEAMS | {"seats.csv": format_id_pairs("id,userid,home_team_id")},
        ["seats.userid -> users", "seats.home_team_id -> teams"], ["seats"],
    ),
    "distinct first column": (
        USERS | TEAMS | {"seats.csv": format_csv("user_id,team_id", lambda i: f"{i},{i % 3 + 1}")},
        ["seats.user_id -> users", "seats.team_id -> teams"], ["seats"],
    ),
    "nodes and edges": (
        {"nodes.csv": format_names("id,label"), "edges.csv": format_pairs("target,source,type")},
        ["edges.source -> nodes", "edges.target -> nodes"], ["edges"],
    ),
    "names as keys": (
        {"firms.csv": format_csv("firm,city,size", lambda i: f"F{i},C{i},3"),
         "crew.csv": format_csv("who,phone,employer", lambda i: f"W{i},{i},F{i % 4 + 1}")},
        ["crew.employer -> firms"], [],
    ),
    "composite": (
        TEAMS | {"seasons.csv": format_pairs("team_id,year,coach"),
                 "cups.csv": format_id_pairs("id,team_id,year")},
        ["cups.team_id+year -> seasons", "seasons.team_id -> teams"], [],
    ),
    "three references": (
        USERS | TEAMS | {"dim_roles.csv": format_names(),
                         "jobs.csv": format_id_pairs("user_id,team_id,role_id")},
        ["jobs.user_id -> users", "jobs.team_id -> teams", "jobs.role_id -> dim_roles"], [],
    ),
    "pairs alone": (
        {"ratings.csv": format_pairs("user_id,item_id,stars")},
        ["ratings.user_id -> user", "ratings.item_id -> item"], ["ratings"],
    ),
    "numbered lines": (
        TEAMS | {"notes.csv": format_pairs("team_id,line_no,text")},
        ["notes.team_id -> teams"], [],
    ),
    "counts": (
        TEAMS | {"users.csv": format_id_pairs("id,team,teams")}, ["users.team -> teams"], [],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("files", "references", "edges"), SCHEMAS.values(), ids=SCHEMAS)
def test_init_infers_foreign_keys_and_edge_tables(
    write_directory, format_triples, files, references, edges
):
    directory = write_directory(files)
    inferred = load(directory)
    draft = init(directory)
    assert (draft.references, draft.edges, draft.doubts) == (references, edges, [])
    assert format_triples(inferred) == format_triples(load(directory))
    assert len(inferred.types) == len(inferred.entities)


EXPORTS = {
    "neo4j-admin": (
        {
            "movies.csv": format_csv("movieId:ID,title", lambda i: f"m{i},Name {i}"),
            "actors.csv": format_csv("personId:ID,name", lambda i: f"p{i},Name {i}"),
            "roles.csv": format_csv(
                ":START_ID,role,:END_ID,:TYPE", lambda i: f"p{i},Name {i},m{i},IN"
            ),
        },
        (12, "actors:p1 IN movies:m1"),
    ),
    "numbered edges": (
        {
            "nodes.csv": format_names("Id,Label"),
            "edges.csv": format_csv("Source,Target,Id", lambda i: f"{i},{i % 12 + 1},{i}"),
            "blank.csv": "\r\n",
        },
        (12, "nodes:1 edges nodes:2"),
    ),
    "a relation under any column name": (
        {
            "nodes.csv": format_names(),
            "edges.csv": format_csv("source,metaedge,target", lambda i: f"{i},{'AB'[i % 2]},1"),
        },
        (12, "nodes:2 A nodes:1"),
    ),
    "users with no table": (
        {
            "movies.csv": format_names("movieId,title"),
            "ratings.csv": format_csv(
                "userId,movieId,rating", lambda i: f"{i % 3 + 1},{i % 8 + 1},4"
            ),
        },
        (12, "user:2 ratings movies:2"),
    ),
    "yearly partitions": (
        {
            "customers.csv": format_names(),
            "orders_2023.csv": format_csv("order_id,customer_id", lambda i: f"{i},{i}"),
            "orders_2024.csv": format_csv("order_id,customer_id", lambda i: f"{i + 12},{i}"),
            "parcels.csv": format_csv("id,order_id", lambda i: f"{i},{i * 2}"),
        },
        (36, "orders:24 customer customers:12"),
    ),
}


@pytest.mark.parametrize(("files", "expected"), EXPORTS.values(), ids=EXPORTS)
def test_load_infers_schema_of_third_party_exports(
    write_directory, format_triples, files, expected
):
    triples = format_triples(load(write_directory(files)))
    assert len(triples) == expected[0]
    assert expected[1] in triples


def test_data_frames_and_files_give_same_graph(write_directory, format_triples):
    directory = write_directory(TRADE_FILES)
    expected = load(directory)
    readers = {"polars": lambda p: pl.read_csv(p, null_values="NULL"), "pandas": pd.read_csv}
    for reader in readers.values():
        frames = {path.stem: reader(path) for path in directory.glob("*.csv")}
        assert format_triples(load(frames)) == format_triples(expected)
    frames["Products"] = frames["Products"].set_index("ProductID")
    graph = load(frames)
    assert (format_triples(graph), graph.entity_labels) == (
        format_triples(expected),
        expected.entity_labels,
    )
    assert (graph.name, graph.origin) == ("graph", "")


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ({}, "is empty"),
        ({"a": [1]}, "'a' is of type list"),
        ({"a:b": pl.DataFrame({"id": [1]})}, "with no ':'"),
        ({"a": pl.DataFrame({"id": [1]})}, "no column surely refers"),
    ],
)
def test_load_rejects_invalid_or_ambiguous_data_frames(frames, message):
    with pytest.raises(InputError, match=message):
        load(frames)


def test_coincidental_integer_match_is_drafted_as_comment(write_directory, get_notes):
    directory = write_directory(TEAMS | {"users.csv": format_id_pairs("id,team_id,depot_id")})
    assert load(directory).relations == ["team"]
    assert "users.depot_id may refer to teams or users, or match by chance" in get_notes()
    draft = init(directory)
    draft.path.write_text(draft.text.replace("# { column", "{ column", 1))
    assert load(directory).relations == ["depot", "team"]


def test_unconnected_table_is_noted(write_directory, get_notes):
    assert "teams:1" in load(write_directory(TRADE_FILES | TEAMS)).entities
    assert "teams refers to no table, and none to it" in get_notes()


AMBIGUOUS_SCHEMAS = {
    "no references": (USERS | TEAMS, "no column surely refers"),
    "roles alone": (
        {"ties.csv": format_pairs("user1_id,user2_id,since")},
        "no column surely refers",
    ),
    "no header": (
        TRADE_FILES | {"Ports.csv": "P1,Oslo\nP2,Riga\n"},
        "Ports seems to have no header",
    ),
    "ambiguous endpoints": (
        USERS | TEAMS | {"ties.csv": format_pairs("from,to")},
        "from may refer to teams or",
    ),
    "coincidental endpoint": (
        USERS | {"likes.csv": format_pairs("user_id,item_id")},
        "what they join is not sure",
    ),
    "triples beside": (
        TRADE_FILES | {"more.tsv": "a\tr\tb\nc\tr\td\n"},
        "more seems to have no header",
    ),
    "duplicate table names": (
        TRADE_FILES | {"Shippers.tsv": format_names("ShipperID,Phone")},
        "another table's name",
    ),
    "false edges": (
        USERS | {"ties.csv": format_pairs("from,to,truth")},
        "may mark rows as false",
    ),
}


@pytest.mark.parametrize(("files", "message"), AMBIGUOUS_SCHEMAS.values(), ids=AMBIGUOUS_SCHEMAS)
def test_ambiguous_schema_error_suggests_init(write_directory, files, message):
    with pytest.raises(InputError, match=f"{message}.*kgdb init"):
        load(directory := write_directory(files))
    assert re.search(f"# CHECK: .*{message}", init(directory).text)


def test_ragged_row_error_names_file_and_line(write_directory):
    with pytest.raises(InputError, match=r"Shippers\.csv, line 5: expected 2 fields"):
        load(
            write_directory(
                TRADE_FILES | {"Shippers.csv": TRADE_FILES["Shippers.csv"] + "4,Fast, Ltd\n"}
            )
        )


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "id,head,relation,tail\n1,a,r,b\n2,b,r,c\n"},
        {"users.csv": "user_id,action,item_id\n1,buys,2\n1,buys,4\n"},
        {"a.csv": "who,does,what\na,r,b\n", "b.csv": "who,does,what\nb,r,c\n"},
        {"a.tsv": "a\tid\t1\nb\tname\tB\n"},
        {"a.tsv": "key\topens\tdoor\ncode\topens\tsafe\n"},
        {"train.txt": "a r b\n", "entities.csv": format_names()},
    ],
)
def test_triple_tables_are_not_loaded_as_relational(write_directory, files):
    directory = write_directory(files)
    assert load_tables(directory, str(directory)) is None
    assert load(directory).types.is_empty()


def test_init_never_overwrites_and_validates_paths(write_directory, tmp_path, format_triples):
    directory = write_directory(TRADE_FILES | {"kgdb.toml": "mine"})
    with pytest.raises(InputError, match="already exists"):
        init(directory)
    assert (directory / "kgdb.toml").read_text() == "mine"
    assert len(load(init(directory, out=tmp_path / "trade.toml").path).triples) == 163
    for source, out, message in [
        (tmp_path / "gone", None, "not a directory or a workbook"),
        (tmp_path, None, "no table with a header"),
        (directory, tmp_path / "a.txt", r"in \.toml"),
        (directory, tmp_path / "gone" / "a.toml", "Cannot write"),
    ]:
        with pytest.raises(InputError, match=message):
            init(source, out=out)


def test_csv_parquet_and_excel_give_same_graph(write_directory, tmp_path, format_triples):
    directory = write_directory(TRADE_FILES)
    (parquet := tmp_path / "parquet").mkdir()
    with Workbook(workbook_path := tmp_path / "trade.xlsx") as workbook:
        workbook.add_worksheet("Read me").write_column(0, 0, ["Exported", "for a test"])
        for path in directory.glob("*.csv"):
            rows = pl.read_csv(path, null_values="NULL")
            rows.write_excel(workbook, path.stem, position="B3")
            rows.cast({pl.Int64: pl.Float64}).write_parquet(parquet / f"{path.stem}.parquet")
    expected = format_triples(load(directory))
    assert format_triples(load(parquet)) == expected
    assert not any("Read me" in name for name in load(workbook_path).entities)
    assert (
        format_triples(load(workbook_path))
        == format_triples(load(init(workbook_path).path))
        == expected
    )


@given(st.text('a"\\#=[]\n\x7f é😀', min_size=1, max_size=6))
def test_draft_escapes_any_column_name(tmp_path_factory, column_name):
    directory = tmp_path_factory.mktemp("odd")
    (directory / "te'a\"ms.csv").write_text(format_csv("id", lambda i: f"T{i}"))
    rows = [(i, f"T{i}", i) for i in range(1, 5)]
    with (directory / "users.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", f"x{column_name}x", f"y{column_name}y"), *rows])
    [_, users] = tomllib.loads(init(directory).text)["nodes"]
    [reference] = users["references"]
    assert re.sub(r"\s", "", reference["column"]) == re.sub(r"\s", "", f"x{column_name}x")
    assert len(load(directory).triples) == 4


def test_init_command_prints_draft_as_json(write_directory):
    result = CliRunner().invoke(
        app, ["init", str(directory := write_directory(TRADE_FILES)), "--json"]
    )
    document = json.loads(result.stdout)
    assert document["text"] == Path(document["path"]).read_text()
    assert (document["path"], document["edges"]) == (
        str(directory / "kgdb.toml"),
        ["Order Details"],
    )


def test_data_guide_example_matches_output(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text()
    monkeypatch.chdir(tmp_path)

    def find_code_blocks(language):
        return re.findall(f"```{language}\n(.*?)```", page, re.S)

    exec(find_code_blocks("python")[0], {})
    outputs = [
        CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False).stdout
        for line in "".join(find_code_blocks("sh")).splitlines()
    ]
    assert Path("shop/kgdb.toml").read_text() == find_code_blocks("toml")[0]
    assert all(re.search(r"\(stores:\d+\) +stocks +Tea", output) for output in outputs[-2:])


def test_duplicate_endpoint_column_gives_edges_from_first_to_second(
    write_directory, format_triples
):
    knows_table = format_csv(
        "Person.id|Person.id|creationDate", lambda i: f"{i}|{i % 12 + 1}|2010-01-{i:02}"
    )
    person_table = format_csv("id|firstName", lambda i: f"{i}|Name {i}")
    directory = write_directory(
        {"person.csv": person_table, "person_knows_person.csv": knows_table}
    )
    expected = {f"person:{i} person_knows_person person:{i % 12 + 1}" for i in range(1, 13)}
    assert format_triples(load(directory)) == expected
    draft = init(directory)
    assert format_triples(load(directory)) == expected
    draft.path.write_text(draft.text.replace("to Person.id", "Person.id"))
    with pytest.raises(InputError, match="two columns are called"):
        load(directory)

import contextlib
import csv
import gzip
import io

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgdb.errors import InputError
from kgdb.formats import decompression
from kgdb.formats.tabular import read_triples, text_files
from kgdb.formats.tabular.in_memory import read_any_triples
from kgdb.formats.tabular.input_shard import InputShard
from kgdb.formats.tabular.triples import convert_to_strings, read_edge_table
from kgdb.utils import progress

TRIPLES = [("007", "knows", "NA"), ("1e5", "knows", "São_Paulo"), ("null", "likes", "007")]
CSV = "007,knows,NA\n1e5,knows,São_Paulo\nnull,likes,007\n"
TSV = CSV.replace(",", "\t")
HEADER = "head,relation,tail\n"


def format_csv(rows, **options):
    buffer = io.StringIO()
    csv.writer(buffer, **options).writerows(rows)
    return buffer.getvalue()


def get_triple_rows(frame):
    return frame.select("head", "relation", "tail").rows()


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="facts.txt", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return convert_to_strings(read_edge_table(tmp_path / name, **options))

    return read_content


TABLE_VARIANTS = {
    "tabs": TSV,
    "commas": CSV,
    "semicolons": CSV.replace(",", ";"),
    "bars": CSV.replace(",", "|"),
    "spaces": CSV.replace(",", " "),
    "aligned spaces": CSV.replace(",", "    "),
    "comma and space": (HEADER + CSV).replace(",", ", "),
    "padded bars": CSV.replace(",", " | "),
    "gzip": gzip.compress(TSV.encode()),
    "bom": "\ufeff" + HEADER + CSV,
    "crlf": TSV.replace("\n", "\r\n"),
    "cr": TSV.replace("\n", "\r"),
    "no last newline": TSV.rstrip(),
    "empty rows": "\n" + CSV.replace("\n", "\n  \n,,\n"),
    "header case": "Subject,PREDICATE,Object\n" + CSV,
    "header ids": ":START_ID,:TYPE,:END_ID\n" + CSV,
    "column order": "target,source,label\n" + format_csv((t, h, r) for h, r, t in TRIPLES),
    "more columns": "head,relation,tail,weight\n" + CSV.replace("\n", ",0.5\n"),
    "row index": "," + HEADER + format_csv((i, *row) for i, row in enumerate(TRIPLES)),
    "empty columns": format_csv(("", *row, "") for row in TRIPLES),
    "title": "All my facts\n" + HEADER + CSV,
    "title cells": "All my facts,,\nExported,today,\n,,\n" + HEADER + CSV,
    "title, no header": "All my facts\n\n" + TSV,
    "comment": "# All my facts\n" + TSV,
    "excel hint": "sep=;\n" + (HEADER + CSV).replace(",", ";"),
    "joined files": HEADER + CSV.replace("\nnull", f"\n{HEADER}null"),
    "quoted commas": format_csv(TRIPLES, quoting=csv.QUOTE_ALL),
    "quoted tabs": format_csv(TRIPLES, quoting=csv.QUOTE_ALL, delimiter="\t"),
    "quoted spaces": format_csv(TRIPLES, quoting=csv.QUOTE_ALL, delimiter=" "),
}


@pytest.mark.parametrize("content", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_read_triples_detects_dialect_and_header(read_content, content):
    assert get_triple_rows(read_content(content)) == TRIPLES


def test_tsv_names_preserve_quotes_and_spaces(read_content):
    rows = [
        ('"Heroes"', "by", '"Weird Al" Y'),
        ('12" single', "is a", "b, c; d"),
        (" x", "by", '"'),
    ]
    assert get_triple_rows(read_content("".join("\t".join(row) + "\n" for row in rows))) == rows


NAMES = st.text("ab0 ,;|\"'#é\\", min_size=1, max_size=6).filter(lambda n: n == n.strip())


@given(
    rows=st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1), separator=st.sampled_from(",;|\t")
)
def test_read_triples_round_trips_csv_writer_output(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    content = format_csv([("head", "relation", "tail"), *rows], delimiter=separator)
    path.write_bytes(content.encode())
    assert get_triple_rows(read_triples(path)) == rows


MALFORMED_TABLES = {
    "short row": (TSV + "\na\tb\n", "line 5: expected 3 fields separated by tabs, found 2"),
    "long row": (CSV + "a,in,Paris, France\n", "line 4: expected 3 .* found 4"),
    "broken first row": ("a knows\n" + TSV, "line 1: expected 3 .* found 1"),
    "shifted row": ("head,relation,tail,note\na,r,b,\na,r,x,y,\n", "line 3: expected 4"),
    "empty name": (TSV + "a\t\tb\n", "line 4: the relation is empty"),
    "open quote": (CSV + 'a,r,"b\nc,r,d"\n', "line 4: a quoted field must end"),
    "fourth column": (TSV.replace("\n", "\t2020\n"), "4 columns and no header"),
    "bad truth": (TSV.replace("\n", "\t1\n") + "a\tr\tb\t2\n", "line 4: the truth column"),
    "bad split": ("head,relation,tail,split\na,r,b,later\n", "line 2: the split column"),
    "twice named": ("head,relation,tail,tail\na,r,b,c\n", "two columns are called 'tail'"),
    "late header": ("a,r,b\n" + HEADER + CSV, "line 2: this looks like a header"),
    "two separators": ("a,b;c,d;e\n", "both by commas and by semicolons"),
    "header alone": (HEADER, "no triples"),
    "empty": ("\n\n", "is empty"),
    "latin-1": (TSV.encode("latin-1"), "line 2: this is not UTF-8"),
    "utf-16": (TSV.encode("utf-16"), "line 1: this is not UTF-8"),
    "nul": (TSV + "a\0\tr\tb\n", "line 4: text cannot hold a NUL"),
    "cut gzip": (gzip.compress(TSV.encode())[:-12], "damaged gzip"),
    "long line": (TSV + "x" * 200_000, "line 4: the line is longer"),
    "n-triples": ("# dump\n<http://a> <http://b> <http://c> .\n", "is RDF"),
    "turtle": ("@prefix ex: <http://example.org/> .\n", "is RDF"),
    "json": ('[{"head": "a", "relation": "r", "tail": "b"}]', "is JSON"),
}


@pytest.mark.parametrize(("content", "message"), MALFORMED_TABLES.values(), ids=MALFORMED_TABLES)
def test_malformed_table_error_names_file_and_cause(read_content, content, message):
    with pytest.raises(InputError, match=f"facts.txt.*{message}"):
        read_content(content)


@pytest.mark.parametrize(
    "name", ["a.ttl", "a.nt.gz", "a.xlsx.gz", "a.arrow", "a.zip", "train2id.txt"]
)
def test_read_triples_rejects_unsupported_file_names(read_content, name):
    with pytest.raises(InputError, match=r"does not read|OpenKE"):
        read_content(TSV, name)


def test_line_numbers_continue_across_batches(read_content, monkeypatch):
    monkeypatch.setattr(text_files, "BATCH_CHARACTER_COUNT", 100)
    content = (TSV + "\n").replace("\n", "\r\n") * 50
    assert get_triple_rows(read_content(content)) == TRIPLES * 50
    with pytest.raises(InputError, match="line 201: expected 3"):
        read_content(content + "oops")


def test_read_triples_rejects_decompression_bomb(read_content, monkeypatch):
    monkeypatch.setattr(decompression, "BASE_DECOMPRESSED_BYTES", 0)
    with pytest.raises(InputError, match="expands more than"):
        read_content(gzip.compress(b"\n" * 2_000_000))


@pytest.mark.parametrize("shard_count", [2, 5])
def test_input_shards_partition_the_rows(read_content, shard_count):
    shards = [InputShard(index, shard_count) for index in range(shard_count)]
    frames = [read_content(HEADER + CSV, input_shard=shard) for shard in shards]
    assert sorted(get_triple_rows(pl.concat(frames))) == sorted(TRIPLES)
    assert len({shard.checksum for shard in shards}) == 1
    assert get_triple_rows(read_content(HEADER + CSV)) == TRIPLES


def test_input_shard_checksum_covers_unselected_lines(read_content):
    original, changed = InputShard(0, 2), InputShard(0, 2)
    expected = read_content(CSV, input_shard=original)
    assert read_content(CSV.replace("1e5", "1e6"), input_shard=changed).equals(expected)
    assert changed.checksum != original.checksum


def test_input_shard_reports_first_use_once(read_content):
    calls = []
    shard = InputShard(0, 2, on_first_use=lambda: calls.append(shard.checksum))
    read_content(CSV, input_shard=shard)
    read_content(TSV, input_shard=shard)
    assert calls == [0]
    assert shard.is_used


def test_read_triples_parses_truth_and_split_columns(read_content):
    assert read_content("a\tr\tb\t1\na\tr\tc\t-1\n")["true"].to_list() == [True, False]
    frame = read_content("head,relation,tail,label,Split\na,r,b,0,dev\na,r,c,1,TEST\n")
    assert frame.select("true", "split").rows() == [(False, "valid"), (True, "test")]


@pytest.mark.parametrize(
    ("false_label", "true_label"), [(0.0, 1.0), (-1.0, 1.0), ("No", "Yes"), (False, True)]
)
def test_label_column_accepts_numeric_textual_and_boolean_values(
    read_content, false_label, true_label
):
    rows = [
        (*triple, label)
        for triple, label in zip(TRIPLES, (false_label, true_label, false_label), strict=True)
    ]
    header = ["head", "relation", "tail", "label"]
    frames = pl.DataFrame(rows, header, orient="row"), pd.DataFrame(rows, columns=header)
    for frame in (
        read_content(format_csv([header, *rows])),
        read_any_triples(frames[0]),
        read_any_triples(frames[1]),
    ):
        assert frame["true"].to_list() == [False, True, False]


@pytest.mark.parametrize("first_label", ["", "maybe"])
def test_invalid_first_label_raises_instead_of_disabling_the_column(read_content, first_label):
    with pytest.raises(InputError, match=r"line 2.*truth column"):
        read_content(f"head,relation,tail,label\na,r,b,{first_label}\na,r,c,0\na,r,d,1\n")


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (TABLE_VARIANTS["title"], "line 1: skipped the title 'All my facts'"),
        ("head,relation,tail,note\n" + CSV.replace("\n", ",x\n"), "ignored the columns note"),
        ("who,does,what\n" + CSV, "Is it a header?"),
    ],
)
def test_layout_heuristics_emit_notes(read_content, content, note):
    events = []
    with progress.use_listener(events.append):
        read_content(content)
    assert [note in event.text for event in events if isinstance(event, progress.Note)] == [True]


FRAGMENTS = st.sampled_from(["a", "1", "-1", "#", '"', " ", ",", ";", "\t", "\n", HEADER, CSV, TSV])


@given(content=st.lists(FRAGMENTS, max_size=20).map("".join))
def test_read_triples_returns_nonempty_names_or_raises_input_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(content.encode())
    with contextlib.suppress(InputError):
        assert all(
            name.strip() for triple in get_triple_rows(read_triples(path)) for name in triple
        )

"""Valid sources of every format, and seeded mutations of them."""

import gzip
import io
import random
import re
import zipfile
from pathlib import Path

import polars as pl

import kgdb
from kgdb.formats.tabular.mentions import read_mentions

ROWS = [(f"e{i}", f"r{i % 2}", f"e{(i * 3 + 1) % 7}") for i in range(7)]
FRAME = pl.DataFrame(ROWS, ["head", "relation", "tail"], orient="row")
TSV = FRAME.write_csv(separator="\t", include_header=False)
FRAGMENTS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"',;|#=:\\/<>[]{}()&.-*\xff\x1f\x0b\x1c"),
    *(text.encode() for text in ("\ufeff", "\x85", "\u2028", "\xa0", "İ", "ß", "٣", "²", "😀")),
    *(b"\r\n", b"\n\n", b'""', b"..", b"^a$", b"\\u0000", b"\\ud800", b"9" * 30, b"9" * 5000),
    *(b"-1", b"1e999", b"nan", b"null", b"true", b"[]", b"{}", b"x" * 300, b"", b"", b""),
    *(b"id", b"head", b"split", b"label", b"line", b"text", b"fields", b"name", b"value"),
    *(b"entity", b"source", b"target", b"type", b"a_id", b"utf-16", b"idna", b"undefined"),
]


def _capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def _prefix_row_count(lines):
    return "\n".join([str(len(lines)), *lines]) + "\n"


def _format_id_mapping(prefix, count):
    return _prefix_row_count([f"{prefix}{i}\t{i}" for i in range(count)])


ID_TRIPLES = _prefix_row_count(["0 1 0", "1 2 1", "2 0 0"])
TABLES = {
    "people.csv": 'id,name,boss_id,town_id\n1,Al,2,1\n2,"B\nC",,2\n3,Di,2,1\n',
    "towns.csv": "id;name\n1;Oslo\n2;Rome\n",
    "visits.tsv": "people_id\ttown_id\ttype\n1\t2\tx\n3\t1\ty\n",
}
LOADER = """entities = 9
[[triples]]
path = "facts.csv"
head = "head"
tail = "tail"
relation_name = "r"
separator = ","
split = "train"
lines = 8
[[nodes]]
path = "towns.csv"
type = "Town"
key = ["id"]
name = "name"
attributes = ["name"]
references = [{ column = "id", to = "Town", relation_name = "is" }]
[[edges]]
path = "visits.tsv"
head = "town_id"
head_type = "Town"
tail = "people_id"
tail_type = "Town"
relation = "type"
[[labels]]
path = "labels.json"
of = "entity"
cut_at = ","
[[attributes]]
path = "kinds.json"
name = "kind"
"""
XML = """<?xml version="1.0" encoding="utf-8"?>
<!DOCTYPE rdf:RDF [<!ENTITY e "http://e.org/">]>
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="&e;">
<e:T rdf:about="&e;a"><e:p rdf:resource="&e;b"/><e:name xml:lang="en">A</e:name>
<e:x rdf:parseType="Literal"><b>c</b></e:x></e:T></rdf:RDF>"""
JSON_LD = """{"@context": {"e": "http://e.org/", "p": {"@id": "e:p", "@type": "@id"}},
"@graph": [{"@id": "e:a", "p": ["e:b"], "e:name": {"@value": "A", "@language": "en"}}]}"""
TURTLE = """@prefix e: <http://e.org/> .
e:a a e:T ; e:p e:b, [ e:q ( 1 e:c ) ] ; e:name "A"@en, '''x''' ."""
QUADS = """<http://e.org/a> <http://e.org/p> <http://e.org/b> .
_:x <http://e.org/name> "A \\"b\\""@en <http://e.org/g> .
"""

# The files of each source kind. A single file is loaded directly, and several as a directory.
SOURCES = {
    "table": {"facts.tsv": TSV},
    "dialect": {
        "facts.csv": 'Title\n\nhead; relation; tail; split\n"a;b"; r; c; dev\nc; r; d; train\n'
    },
    "gzip": {"facts.tsv.gz": gzip.compress(TSV.encode(), mtime=0)},
    "workbook": {"facts.xlsx": _capture_bytes(FRAME.write_excel)},
    "parquet": {"facts.parquet": _capture_bytes(FRAME.write_parquet)},
    "splits": {
        "train.txt": TSV,
        "test.txt": "e1 r0 e2 1\ne2 r0 e1 -1\n",
        "entity2text.txt": "e1\tA",
    },
    "long attributes": {"facts.tsv": TSV, "attributes.csv": "entity,name,value\ne1,a,1\ne2,a,2\n"},
    "wide attributes": {"facts.tsv": TSV, "attributes.csv": "id,age,town\ne1,4,x\ne2,,y\n"},
    "json attributes": {
        "facts.tsv": TSV,
        "attributes.json": '{"e1": {"a": [1.0, "x"]}, "e2": "b"}',
    },
    "mentions": {"mentions.csv": "head,relation,tail,score,true\na,r,b,0.5,1\nb,r,c,2e-1,0\n"},
    "draft": TABLES,
    "loader": {
        "kgdb.toml": LOADER,
        "facts.csv": FRAME.write_csv(),
        "labels.json": '{"e1": {"label": "One, first"}}',
        "kinds.json": '{"e1": ["a"]}',
        **TABLES,
    },
    "openke": {
        "entity2id.txt": _format_id_mapping("e", 3),
        "relation2id.txt": _format_id_mapping("r", 2),
        "train2id.txt": ID_TRIPLES,
    },
    "transc": {
        "Train/instance2id.txt": _format_id_mapping("e", 3),
        "Train/concept2id.txt": _format_id_mapping("c", 2),
        "Train/relation2id.txt": _format_id_mapping("r", 2),
        "Train/triple2id.txt": ID_TRIPLES,
        "Train/instanceOf2id.txt": _prefix_row_count(["0 0", "1 1"]),
        "Train/subClassOf2id.txt": _prefix_row_count(["0 1"]),
    },
    "rdf/xml": {"graph.rdf": XML},
    "json-ld": {"graph.jsonld": JSON_LD},
    "turtle": {"graph.ttl": TURTLE},
    "n-quads": {"graph.nq": QUADS},
}


def mutate_bytes(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        parts = re.findall(rng.choice([rb"(?s).", rb"(?s)\w+|.", rb"[^\n]*\n?"]), content) or [b""]
        index, other = rng.randrange(len(parts)), rng.choice(parts)
        fragment = rng.choice(FRAGMENTS)
        parts[index] = rng.choice(
            [fragment, fragment, fragment + parts[index], other, parts[index] * 2]
        )
        content = b"".join(parts[: index + 1] if rng.random() < 0.05 else parts)
    return content


def _mutate_zip_member(content, rng):
    """Mutate one XML member of a workbook, and keep the zip container valid."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as original,
        zipfile.ZipFile(buffer := io.BytesIO(), "w") as mutated,
    ):
        target = rng.choice(
            [name for name in original.namelist() if re.search("sheet|book|shared", name)]
        )
        for name in original.namelist():
            mutated.writestr(
                name,
                mutate_bytes(original.read(name), rng) if name == target else original.read(name),
            )
    return buffer.getvalue()


def _replace_random_byte(content, rng):
    index = rng.randrange(len(content))
    return content[:index] + rng.randbytes(1) + content[index + 1 :]


def load_mutated_source(kind, seed, directory: Path):
    """Load the source `kind` after mutating it with `seed`. A `seed` of None leaves it valid."""
    rng, files = random.Random(f"{kind} {seed}"), SOURCES[kind]
    target = rng.choice([*files, *["kgdb.toml"] * 9 * (kind == "loader")])
    mutators = {
        "workbook": [_replace_random_byte, _mutate_zip_member],
        "parquet": [_replace_random_byte],
        "gzip": [_replace_random_byte],
    }
    for name, text in files.items():
        content = text if isinstance(text, bytes) else text.encode()
        if name == target and seed is not None:
            content = rng.choice(mutators.get(kind, [mutate_bytes]))(content, rng)
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)
    source = directory if len(files) > 1 else directory / target
    return read_mentions(source) if kind == "mentions" else kgdb.load(source).statistics

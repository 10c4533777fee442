"""Small files that would exhaust memory, CPU time or the stack of a reader without limits.

Run as a module, it loads the named cases from a directory under resource limits, and prints one
JSON line for each.
"""

import bz2
import gzip
import io
import json
import lzma
import resource
import sys
import time
import zipfile
from functools import partial
from pathlib import Path

import polars as pl

import kgdb
from kgdb.errors import InputError

MEMORY_LIMIT_BYTES, CPU_LIMIT_SECONDS = 2 << 30, 120
NESTING_DEPTH = 50_000
TRIPLE_LINE = b"a\tr\tb\n"
RDF_XML_START = (
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:e="urn:e:">'
)
SUBJECT_PREDICATE = b"<urn:a> <urn:p> "


def build_bomb(compress, line=b"#" + b" " * 50_000 + b"\n", start=b""):
    """Build concatenated compressed streams that expand to 4 GiB."""
    return compress(start) + compress(line * ((1 << 20) // len(line))) * 4096


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_xlsx(rows, shared=b"x"):
    """Build a workbook with the XML `rows`, whose declared dimension is a single cell."""
    pl.DataFrame({"a": ["x"]}).write_excel(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheet = b'<worksheet><dimension ref="A1"/><sheetData>%s</sheetData></worksheet>' % rows
    strings = b"<sst><si><t>%s</t></si></sst>" % shared
    return build_zip(members | {"xl/worksheets/sheet1.xml": sheet, "xl/sharedStrings.xml": strings})


def build_ods(rows, columns):
    cell = (
        f'<table:table-cell table:number-columns-repeated="{columns}" office:value-type="string">'
        "<text:p>x</text:p></table:table-cell>"
    )
    content = (
        '<office:document-content><office:body><office:spreadsheet><table:table table:name="a">'
        f'<table:table-row table:number-rows-repeated="{rows}">{cell}</table:table-row>'
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    mime_type = "application/vnd.oasis.opendocument.spreadsheet"
    return build_zip(
        {"mimetype": mime_type, "META-INF/manifest.xml": "<a/>", "content.xml": content}
    )


def build_parquet(rows, **values):
    table = pl.LazyFrame().select(**{key: pl.repeat(value, rows) for key, value in values.items()})
    table.sink_parquet(
        buffer := io.BytesIO(), statistics=False, row_group_size=rows, data_page_size=1 << 30
    )
    return buffer.getvalue()


def build_entity_expansion(count):
    declared = b"".join(b'<!ENTITY e%d "%s">' % (i + 1, b"&e%d;" % i * 10) for i in range(count))
    return b'<!DOCTYPE a [<!ENTITY e0 "xxxxx">%s]>' % declared + RDF_XML_START


FIRST_ROW_XML = b'<row r="1"><c r="A1"><v>1</v></c></row>'
# By file name: (content factory, expected error substring, or None if the file must load).
CASES = {
    "long-line.tsv": (lambda: TRIPLE_LINE + b"x" * (20 << 20), "longer than 100,000 bytes"),
    "long-line.nt": (lambda: SUBJECT_PREDICATE + b"x" * (30 << 20), "line of over 16 MiB"),
    "long-term.ttl": (lambda: SUBJECT_PREDICATE + b'"' + b"x" * (30 << 20), "term of over 16 MiB"),
    "wide/a.csv": (lambda: b"id," + b"a," * 40_000 + b"\n1," + b"2," * 40_000, "limit is 16,384"),
    "bomb.tsv.gz": (
        partial(build_bomb, gzip.compress, b" " * 50_000 + b"\n", TRIPLE_LINE),
        "expands more",
    ),
    "bomb.nt.gz": (partial(build_bomb, gzip.compress), "expands more than 300"),
    "bomb.ttl.bz2": (partial(build_bomb, bz2.compress), "expands more than 300"),
    "bomb.nq.xz": (partial(build_bomb, lzma.compress), "expands more than 300"),
    "bomb.toml": (partial(build_bomb, gzip.compress), "limit of 4 MiB"),
    "bomb/attributes.json.gz": (partial(build_bomb, gzip.compress, b" "), "expands more than 300"),
    "bomb.xlsx": (lambda: build_xlsx(b" " * (80 << 20)), "expands more than 300"),
    "far-cell.xlsx": (
        lambda: build_xlsx(FIRST_ROW_XML + b'<row><c r="XFD1048576"><v>1</v></c></row>'),
        "reaches to XFD1048576",
    ),
    "far-row.xlsx": (
        lambda: build_xlsx(
            FIRST_ROW_XML + b'<row r="1048576">%s</row>' % (b"<c><v>1</v></c>" * 9000)
        ),
        "limit is 100,000,000 cells",
    ),
    "shared-text.xlsx": (
        lambda: build_xlsx(b'<row><c t="s"><v>0</v></c></row>' * 3000, b"x" * (1 << 20)),
        "unpacks to more than 2 GiB",
    ),
    "repeated.ods": (partial(build_ods, 1_000_000, 16_000), "limit is 100,000,000 cells"),
    "many-cells.parquet": (partial(build_parquet, 20_000_000, a=True, b=True, c=True), "cells"),
    "long-text.parquet": (
        partial(build_parquet, 8000, a="x" * 100_000, b="r", c="t"),
        "more than the",
    ),
    "deep.jsonld": (
        lambda: b'{"urn:p":' * NESTING_DEPTH + b"1" + b"}" * NESTING_DEPTH,
        "more than 200 levels",
    ),
    "deep.rdf": (lambda: RDF_XML_START + b"<e:T><e:p>" * NESTING_DEPTH, "more than 200 levels"),
    "deep-terms.ttl": (
        lambda: (
            SUBJECT_PREDICATE
            + (b"<<( " + SUBJECT_PREDICATE) * NESTING_DEPTH
            + b"<urn:b>"
            + b" )>>" * NESTING_DEPTH
            + b" ."
        ),
        "more than 200 levels",
    ),
    "deep-lists.ttl": (
        lambda: (
            SUBJECT_PREDICATE + b"<urn:b>, " + b"(" * NESTING_DEPTH + b")" * NESTING_DEPTH + b"."
        ),
        None,
    ),
    "deep-nodes.ttl": (
        lambda: (
            SUBJECT_PREDICATE
            + b"<urn:b>, "
            + b"[<urn:p> " * NESTING_DEPTH
            + b"1"
            + b"]" * NESTING_DEPTH
            + b"."
        ),
        None,
    ),
    "deep/attributes.json": (lambda: b"[" * NESTING_DEPTH, "more than 200 levels"),
    "deep-labels/entity2text.json": (lambda: b"[" * NESTING_DEPTH, "more than 200 levels"),
    "deep.toml": (lambda: b"a = " + b"[" * NESTING_DEPTH, "more than 200 levels"),
    "deep-key.toml": (lambda: b"a." * NESTING_DEPTH + b"a = 1", "more than 200 levels"),
    "entities.rdf": (partial(build_entity_expansion, 12), "entities expand to over"),
    "used-entities.rdf": (
        lambda: build_entity_expansion(4) + b"<e:T><e:p>" + b"&e4;" * NESTING_DEPTH,
        "amplification",
    ),
}


def write(directory: Path, names) -> None:
    for name in names:
        (path := directory / name).parent.mkdir(exist_ok=True)
        path.write_bytes(CASES[name][0]())
        if path.parent != directory and path.suffix != ".csv":
            (path.parent / "train.tsv").write_bytes(TRIPLE_LINE)


def main(directory: str, *names: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_SECONDS, CPU_LIMIT_SECONDS))
    for name in names:
        start_time, error_message = time.process_time(), None
        try:
            kgdb.load(Path(directory, name.partition("/")[0]))
        except InputError as error:
            error_message = str(error)
        usage = {"seconds": time.process_time() - start_time, "peak": _get_peak_memory_bytes()}
        print(json.dumps({"name": name, "refusal": error_message, **usage}), flush=True)


def _get_peak_memory_bytes() -> int:
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak_rss if sys.platform == "darwin" else peak_rss << 10


if __name__ == "__main__":
    main(*sys.argv[1:])

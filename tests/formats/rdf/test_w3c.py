"""The W3C's RDF 1.1 test suites for Turtle, TriG, N-Triples, N-Quads and RDF/XML."""

import os
import re
import tarfile
from collections import defaultdict
from dataclasses import dataclass

import pyoxigraph as ox
import pytest

import kgdb
from kgdb.db.stores.rdf.importer import load_quads
from kgdb.errors import InputError
from kgdb.formats.rdf import syntaxes, writer
from kgdb.formats.rdf.reader import QuadReader, RdfDocument
from kgdb.formats.rdf.rejections import RejectionLog
from kgdb.pipeline.rdf import import_rdf
from tests.conftest import DATA_DIRECTORY
from tests.formats.rdf.helpers import canonicalize_quads

MANIFEST = "http://www.w3.org/2001/sw/DataAccess/tests/test-manifest#"
# The valid files are imported in this many batches. With 1000, each is imported separately.
ROUND_TRIP_COUNT = int(os.environ.get("KGDB_W3C_TRIPS", "6"))


@dataclass
class SuiteCase:
    document: RdfDocument
    # None where the file is invalid.
    expected: list | None


def read_cases(directory):
    store = ox.Store()
    store.load(path=directory / "manifest.ttl", base_iri="case:/")
    rows = store.query(
        f"""PREFIX mf: <{MANIFEST}> PREFIX rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#>
        SELECT * {{
            ?manifest mf:entries/rdf:rest*/rdf:first ?test . ?test a ?kind ; mf:action ?action
            OPTIONAL {{ ?test mf:result ?result }} OPTIONAL {{ ?manifest mf:assumedTestBase ?base }}
        }} ORDER BY ?action"""
    )
    for row in rows:
        action, result = (
            (row[key] or row["action"]).value.removeprefix("case:/") for key in ("action", "result")
        )
        iri = (row["base"].value if row["base"] else "case:/") + action
        is_valid = "Negative" not in row["kind"].value
        expected = list(ox.parse(path=directory / result, base_iri=iri)) if is_valid else None
        yield SuiteCase(RdfDocument(directory / action, action, iri), expected)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    if not (DATA_DIRECTORY / "w3c").is_dir():
        pytest.skip("needs the W3C's tests: set KGDB_DATA")
    directory = tmp_path_factory.mktemp("w3c")
    for path in (DATA_DIRECTORY / "w3c").glob("*.tar.gz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    all_cases = [case for suite in sorted(directory.iterdir()) for case in read_cases(suite)]
    assert len(all_cases) == 992
    return all_cases


def test_import_rejects_invalid_files_before_writing(cases):
    invalid = [case.document for case in cases if case.expected is None]
    assert len(invalid) == 312
    accepted = []
    for document in invalid:
        try:
            # With no database, nothing can be written.
            import_rdf(None, document.path, graph="g", base=document.iri)
        except InputError as error:
            assert document.path.name in str(error)  # noqa: PT017
        except AttributeError:
            accepted.append(document.location)
    assert accepted == []


def test_reader_returns_the_expected_quads(cases, tmp_path):
    misread, output_path = [], tmp_path / "copy.nq"
    for case in cases:
        if case.expected is not None:
            writer.write_quads(
                QuadReader([case.document], None, RejectionLog()), output_path, syntaxes.N_QUADS, {}
            )
            if canonicalize_quads(ox.parse(path=output_path)) != canonicalize_quads(case.expected):
                misread.append(case.document.location)
    assert misread == []


def get_blank_labels(quad):
    return [term.value for term in quad if isinstance(term, ox.BlankNode)]


def canonicalize_merge(files):
    """Canonicalize per file, since the merged graph has too many symmetries."""
    ground = {str(quad) for quads in files for quad in quads if not get_blank_labels(quad)}
    return ground, sorted(
        filter(None, (canonicalize_quads(filter(get_blank_labels, q)) for q in files))
    )


def test_import_and_export_round_trip_valid_files(cases, local_database, tmp_path):
    valid, output_path = [case for case in cases if case.expected is not None], tmp_path / "copy.nq"
    for index in range(min(ROUND_TRIP_COUNT, len(valid))):
        batch, graph = valid[index::ROUND_TRIP_COUNT], f"trip {index}"
        reader = QuadReader([case.document for case in batch], None, RejectionLog())
        load_quads(local_database, reader, graph=graph, origin="", replace=False)
        kgdb.export(output_path, graph=graph)
        by_file = defaultdict(list)
        for quad in ox.parse(path=output_path):
            by_file[re.split("[-_]", [*get_blank_labels(quad), ""][0])[0]].append(quad)
        assert canonicalize_merge(by_file.values()) == canonicalize_merge(
            [case.expected for case in batch]
        )

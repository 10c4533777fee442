"""Databases that earlier releases published to, as tests/stored/make.py recorded them."""

import gzip
import json
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kgdb
from kgdb import db
from kgdb.errors import InputError
from kgdb.graph.operations import get_named_triples
from tests.db.helpers import make_publication, query_scalar
from tests.stored import dumps

FIXTURE_DIRECTORY = Path(dumps.__file__).parent
FIXTURE_NAMES = {1: "release-0.1.0", 2: "format-2"}


def restore_dump(database, format):
    dump = json.loads(
        gzip.decompress(
            (FIXTURE_DIRECTORY / f"{FIXTURE_NAMES[format]}-published.json.gz").read_bytes()
        )
    )
    dumps.restore(database, dump)
    assert query_scalar(database, "MATCH (m:KgdbModel) RETURN m.format") == format
    return dump


@pytest.mark.parametrize("format", [1, 2])
def test_older_published_format_answers_queries_and_unpublishes(local_database, format):
    database, dump = local_database, restore_dump(local_database, format)
    for name, parameters, expected in dump["answers"]:
        actual = db.query(database, name, parameters)
        assert expected or name == "reviews"
        for new, old in zip(actual, expected, strict=True):
            for key in old:
                assert new[key] == pytest.approx(old[key]), (name, key)
    graph, [model] = db.read(database), db.list_published_models(database)
    removed = db.unpublish(database, "m")
    assert (removed.vectors, removed.kept) == (model.vectors, 0)
    remaining = json.dumps(dumps.create_dump(database), default=str)
    assert not [marker for marker in ("embedding", "PREDICTED", "KgdbModel") if marker in remaining]
    assert get_named_triples(db.read(database)).equals(get_named_triples(graph))
    assert db.read(database).get_reviews().equals(graph.get_reviews())


@pytest.mark.parametrize("format", [1, 2])
def test_older_published_format_can_be_republished(local_database, format):
    database, parameters = local_database, {"entity": "007", "relation": "knows", "limit": 1}
    restore_dump(database, format)
    if format == 1:
        with pytest.raises(InputError, match="earlier kgdb"):
            db.query(database, "live-completion", parameters)
    graph = db.read(database)
    report = kgdb.open(FIXTURE_DIRECTORY / FIXTURE_NAMES[format]).publish(name="m", n=20)
    assert (report.replaces, report.vectors_written, report.links) == (True, 0, 20)
    assert len(db.query(database, "live-completion", parameters)) == 1

    db.publish(database, make_publication(graph))
    assert query_scalar(database, "RETURN COUNT { ()-[:PREDICTED]->() }") == 5
    assert len(db.query(database, "vectors")[0]["vector"]) == 8
    assert get_named_triples(db.read(database)).equals(get_named_triples(graph))


@pytest.mark.parametrize("format", [1, 2])
def test_older_saved_model_gives_recorded_predictions(format):
    model = kgdb.open(FIXTURE_DIRECTORY / FIXTURE_NAMES[format])
    expected = json.loads((FIXTURE_DIRECTORY / f"{FIXTURE_NAMES[format]}.json").read_text())
    assert model.evaluate()["mrr"] == pytest.approx(expected["mrr"], abs=1e-3)
    links = model.predict(head="007", relation="knows", k=3)
    assert_frame_equal(links, pl.DataFrame(expected["links"], links.schema), rel_tol=1e-3)
    assert len(model.trained_model.changes) == format - 1

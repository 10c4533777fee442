"""Record a model and its publication as fixtures: python tests/stored/make.py NAME

Run it once for each format, with code that writes that format: release-0.1.0 is from commit
ed11139. It empties the local database, so use a separate KGDB_HOME.
"""

import gzip
import json
import sys
from pathlib import Path

import dumps

import kgdb
from kgdb import db
from tests.toy_data import make_town_triples

QUERIES = {
    "statistics": {},
    "relation-statistics": {},
    "predicted-links": {"limit": 5},
    "vectors": {"limit": 2},
    "similar": {"entity": "007", "limit": 3},
    "live-completion": {"entity": "007", "relation": "knows", "limit": 3},
    "reviews": {},
}


def train_model(directory):
    graph = kgdb.load(make_town_triples(120), graph="towns")
    if hasattr(graph, "with_edge_values"):
        graph = graph.with_edge_values(graph.to_frame().with_row_index("weight"))
    model = kgdb.train(graph, dim=8, epochs=20)
    if hasattr(model, "update"):
        model.update([("new", "lives_in", "town1")])
    model.save(directory)
    (directory / ".lock").unlink(missing_ok=True)
    links = model.predict(head="007", relation="knows", k=3).to_dicts()
    expected = {"mrr": model.evaluate()["mrr"], "links": links}
    Path(f"{directory}.json").write_text(json.dumps(expected, indent=1))


def record_synced_model(directory):
    """Save a model from which a sync removed the person 002, as in format-2-digests."""
    triples = make_town_triples(36)
    model = kgdb.train(
        kgdb.load(triples, graph="towns"), "distmult", dim=4, epochs=1, calibrate=False
    )
    model.update([triple for triple in triples if "002" not in triple], sync=True, confirm=True)
    model.save(directory)
    (directory / ".lock").unlink(missing_ok=True)


def main(name):
    directory = Path(__file__).with_name(name)
    if name.endswith("-digests"):
        record_synced_model(directory)
        return
    if not directory.exists():
        train_model(directory)
    query_names = {query.name for query in db.list_named_queries()}
    with db.connect() as database:
        dumps.restore(database, dumps.EMPTY)
        kgdb.open(directory).publish(name="m", n=20)
        for action in sorted(query_names & {"accept", "reject"}):
            [link] = db.query(database, "predicted-links", {"limit": 1})
            db.query(database, action, {key: link[key] for key in ("head", "relation", "tail")})
        expected = [
            [query_name, parameters, db.query(database, query_name, parameters)]
            for query_name, parameters in QUERIES.items()
            if query_name in query_names
        ]
        text = json.dumps(dumps.create_dump(database) | {"answers": expected}, default=str)
    Path(f"{directory}-published.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Times filling an empty local server through Bolt and by the offline importer, restart included.

    python benchmarks/offline.py [--kinds triples rdf] [--sizes 1000000] [--ways bolt offline]

The triples are random, with ten for each entity and 50 relations. The RDF is that of rdf.py.
"""

import argparse
import os
import tempfile
from functools import partial
from itertools import product

import numpy as np
from rdf import generate_ntriples, time_call

from kgdb import db
from kgdb.db.stores import offline_import
from kgdb.graph import Graph
from kgdb.pipeline.rdf import import_rdf

RELATIONS = 50


def generate_graph(size):
    entity_count = size // 10
    keys = np.random.default_rng(0).integers(entity_count * RELATIONS * entity_count, size=size)
    keys.sort()
    triples = np.unravel_index(keys, (entity_count, RELATIONS, entity_count))
    return Graph(
        name="random",
        entities=[f"e{index:09}" for index in range(entity_count)],
        relations=[f"r{index:02}" for index in range(RELATIONS)],
        triples=np.stack(triples, 1).astype(np.int32),
    )


def measure_import_seconds(kind, size, method):
    offline_import.MIN_TRIPLES = 0 if method == "offline" else size + 1
    with tempfile.TemporaryDirectory() as home:
        os.environ["KGDB_HOME"] = home
        if kind == "rdf":
            load = partial(import_rdf, source=generate_ntriples(home, size, "cold"), graph="g")
        else:
            load = partial(db.load, graph=generate_graph(size))
        try:
            with db.connect() as database:
                return time_call(
                    lambda: (load(database), database.read("CALL db.awaitIndexes(3600)"))
                )
        finally:
            db.LocalServer().stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000_000])
    for option, choices in {"--kinds": ["triples", "rdf"], "--ways": ["bolt", "offline"]}.items():
        parser.add_argument(option, nargs="+", choices=choices, default=choices)
    options = parser.parse_args()
    for kind, size, method in product(options.kinds, options.sizes, options.ways):
        print(
            f"{kind:<8}{size:>12,} {method:<8}{measure_import_seconds(kind, size, method):>7.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()

"""Times the closure of a large hierarchy, in memory and through Cypher on a fresh local server.

    python benchmarks/hierarchy.py [--concepts N] [--depth N] [--second-parents FRACTION] [--all]

Each level is about twice as wide as the one above, from which its parents are drawn at random.
"""

import argparse
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl

import kgdb
from kgdb import db
from kgdb.db.server.local_server import DEFAULT_VERSION

OTHER_QUERIES = ["hierarchy-edges", "concept-roots", "concept-depths", "concept-cycles"]


def generate_hierarchy(concepts: int, depth: int, second_parents: float, seed: int) -> kgdb.Graph:
    rng = np.random.default_rng(seed)
    starts = np.concatenate([[0], np.geomspace(1, concepts, depth + 1).round()]).astype(int)
    children = np.arange(1, concepts)
    children = np.concatenate([children, children[rng.random(len(children)) < second_parents]])
    level = np.searchsorted(starts, children, side="right") - 1
    edges = pl.DataFrame({"head": children, "tail": rng.integers(starts[level - 1], starts[level])})
    triples = edges.select(("Q" + pl.all().cast(pl.String)).name.keep(), relation=pl.lit("P279"))
    return kgdb.Graph.from_frame(triples, name="hierarchy")


def time_call(title, function):
    start_time = perf_counter()
    result = function()
    print(f"{title}: {perf_counter() - start_time:.1f} s", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concepts", type=int, default=100_000)
    parser.add_argument("--depth", type=int, default=15)
    parser.add_argument("--second-parents", type=float, default=0.5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--neo4j", default=DEFAULT_VERSION, help="a pinned version")
    parser.add_argument("--all", action="store_true", help="time roots, depths and cycles too")
    options = parser.parse_args()

    graph = generate_hierarchy(
        options.concepts, options.depth, options.second_parents, options.seed
    )
    pair_count = len(
        time_call("Closure in memory", lambda: kgdb.hierarchy(graph).subclass_closure())
    )
    hierarchy = kgdb.hierarchy(graph)
    print(
        f"{hierarchy}, depth {max(hierarchy.depths.values())}, {pair_count:,} pairs in the closure"
    )
    time_call("Tree in memory", lambda: kgdb.hierarchy(graph).tree())
    with tempfile.TemporaryDirectory() as home:
        server = db.LocalServer(options.neo4j, home=Path(home))
        try:
            with db.Database(server.start()) as database:
                db.load(database, graph)
                rows = time_call(
                    "Closure by Cypher", lambda: db.query(database, "subclass-closure")
                )
                assert sum(len(row["superclasses"]) for row in rows) == pair_count
                for name in OTHER_QUERIES if options.all else []:
                    time_call(name, lambda name=name: db.query(database, name))
        finally:
            server.stop()


if __name__ == "__main__":
    main()

"""Times load and publish on empty local servers, at a tenth of FB1M's shape and at the whole.

    python benchmarks/database_scale.py TENTH.tsv WHOLE.tsv

synthetic.py makes the files. The vectors and links are random. Memory is the peak of the server and
the importer together. Neo4j goes on to fill the vector index, which is not waited for.
"""

import os
import sys
import tempfile
import threading
from contextlib import suppress
from time import perf_counter

import numpy as np
import polars as pl
import psutil

import kgdb
from kgdb import db

DIMENSIONS, LINK_COUNT = 100, 10_000
TARGETS = {"seconds": 12, "GB": 10}


def create_random_publication(graph):
    rng = np.random.default_rng(0)
    entities, relations = len(graph.entities), len(graph.relations)
    rows = pl.Series(rng.standard_normal((relations, DIMENSIONS))).cast(pl.List(pl.Float64))
    vocabularies = {"head": graph.entities, "relation": graph.relations, "tail": graph.entities}
    links = {part: rng.choice(names, LINK_COUNT) for part, names in vocabularies.items()}
    return db.Publication(
        name="random",
        graph=graph.name,
        model="complex",
        comparator="dot",
        operator="complex",
        settings={},
        metrics={},
        probability_note="",
        entities=graph.entities,
        vectors=rng.standard_normal((entities, DIMENSIONS), np.float32),
        relations=graph.statistics.by_relation.with_columns(vector=rows, inverse_vector=rows),
        links=pl.DataFrame(links).with_columns(score=1.0, probability=0.5, rank=1),
    )


def measure_time_and_memory(function):
    done, sizes = threading.Event(), [0]

    def sample_memory():
        while not done.wait(0.5):
            with suppress(psutil.Error):
                sizes.append(sum(java.memory_info().rss for java in psutil.Process().children()))

    threading.Thread(target=sample_memory, daemon=True).start()
    start_time = perf_counter()
    function()
    done.set()
    return {"seconds": perf_counter() - start_time, "GB": max(sizes) / 1e9}


def measure_steps(file):
    graph = kgdb.load(file)
    publication = create_random_publication(graph)
    with tempfile.TemporaryDirectory() as home:
        os.environ["KGDB_HOME"] = home
        try:
            with db.connect() as database:
                return {
                    "load": measure_time_and_memory(lambda: db.load(database, graph)),
                    "publish": measure_time_and_memory(lambda: db.publish(database, publication)),
                }
        finally:
            db.LocalServer().stop()


def main(small_file, large_file):
    small, large = measure_steps(small_file), measure_steps(large_file)
    print(f"{'':<18}{'tenth':>8}{'whole':>8}{'ratio':>8}{'target':>8}")
    for step in small:
        for unit, target in TARGETS.items():
            small_value, large_value = small[step][unit], large[step][unit]
            print(
                f"{f'{step}, {unit}':<18}{small_value:>8.1f}{large_value:>8.1f}"
                f"{large_value / small_value:>7.1f}x{target:>7}x"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])

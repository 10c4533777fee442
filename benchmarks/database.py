"""Time kgdb's import, read and vector writes against plain Cypher, on new local servers.

    python benchmarks/database.py [SOURCE]

Each side imports into a cold server of its own, and then reads and writes vectors there.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import neo4j
import numpy as np
import polars as pl
from harness import measure_seconds
from numpy.typing import NDArray

from kgdb import db, sources
from kgdb.db.cypher import quote_identifier
from kgdb.db.layout import VectorSlot
from kgdb.db.publishing import indexes, vectors
from kgdb.db.stores.targets import LoadedEntityTarget
from kgdb.graph import SPLITS, Graph

DIMENSIONS = 200
BASELINE_BATCH_SIZE = 10_000
# One query per node is too slow for all nodes, so its rate is measured on a sample.
BASELINE_VECTOR_COUNT = 3000
READ_COUNT = 5
TARGETS = {"import": 3, "read": 10, "write vectors": 15}


@contextmanager
def start_temporary_server() -> Iterator[db.DatabaseAddress]:
    with tempfile.TemporaryDirectory() as home:
        server = db.LocalServer(home=Path(home))
        try:
            yield server.start()
        finally:
            server.stop()


def import_by_merge(session: neo4j.Session, graph: Graph) -> None:
    session.run("CREATE CONSTRAINT FOR (e:Entity) REQUIRE e.id IS UNIQUE").consume()
    nodes = [{"id": id, "name": graph.entity_labels.get(id)} for id in graph.entities]
    for start in range(0, len(nodes), BASELINE_BATCH_SIZE):
        cypher = "UNWIND $rows AS row MERGE (e:Entity {id: row.id}) SET e.name = row.name"
        session.run(cypher, rows=nodes[start : start + BASELINE_BATCH_SIZE]).consume()
    names, (heads, relations, tails) = pl.Series(graph.entities), graph.triples.T
    splits = None if graph.split is None else pl.Series(SPLITS)[graph.split]
    triples = pl.DataFrame({"head": names[heads], "tail": names[tails], "split": splits})
    for relation_id, relation in enumerate(graph.relations):
        cypher = (
            "UNWIND $rows AS row MATCH (h:Entity {id: row.head}), (t:Entity {id: row.tail}) "
            f"MERGE (h)-[r:{quote_identifier(relation)}]->(t) SET r.split = row.split"
        )
        for batch in triples.filter(relations == relation_id).iter_slices(BASELINE_BATCH_SIZE):
            session.run(cypher, rows=batch.to_dicts()).consume()


def read_by_rows(session: neo4j.Session) -> Graph:
    rows = session.run("MATCH (h:Entity)-[r]->(t:Entity) RETURN h.id, type(r), t.id, r.split")
    schema = dict.fromkeys(["head", "relation", "tail", "split"], pl.String)
    return Graph.from_frame(pl.DataFrame(rows.values(), schema, orient="row"), name="usual")


def write_one_by_one(session: neo4j.Session, ids: list[str], table: NDArray[np.float32]) -> None:
    for id, vector in zip(ids, table, strict=False):
        cypher = "MATCH (e:Entity {id: $id}) SET e.embedding = $vector"
        session.run(cypher, id=id, vector=vector.tolist()).consume()


def measure_baseline_rates(graph: Graph, table: NDArray[np.float32]) -> dict[str, float]:
    triple_count, sample = len(graph.triples), graph.entities[:BASELINE_VECTOR_COUNT]
    with start_temporary_server() as address:
        auth = (address.username, address.password or "")
        driver = neo4j.GraphDatabase.driver(address.uri, auth=auth, telemetry_disabled=True)
        with driver, driver.session(database="neo4j") as session:
            session.run("RETURN 1").consume()
            return {
                "import": triple_count / measure_seconds(lambda: import_by_merge(session, graph)),
                "read": triple_count / measure_seconds(lambda: read_by_rows(session), READ_COUNT),
                "write vectors": len(sample)
                / measure_seconds(lambda: write_one_by_one(session, sample, table)),
            }


def measure_kgdb_rates(
    graph: Graph, table: NDArray[np.float32]
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the rates, and the seconds of the steps that have no baseline."""
    triple_count, ids, slot = len(graph.triples), graph.entities, VectorSlot("embedding")
    with start_temporary_server() as address, db.Database(address) as database:
        target = LoadedEntityTarget(database, graph.name)
        rates = {
            "import": triple_count / measure_seconds(lambda: db.load(database, graph)),
            "read": triple_count
            / measure_seconds(lambda: db.read(database, with_statistics=False), READ_COUNT),
            "write vectors": len(ids)
            / measure_seconds(lambda: vectors.write_vectors(database, slot, target, ids, table)),
        }
        return rates, {
            "vector index": measure_seconds(
                lambda: indexes.create_vector_index(database, slot, 0, DIMENSIONS, "cosine")
            ),
            "statistics": measure_seconds(lambda: db.compute_statistics(database)),
            "repeated import": measure_seconds(lambda: db.load(database, graph)),
        }


def main(source: str = "fb15k-237") -> None:
    graph = sources.load(source)
    table = np.random.default_rng(0).standard_normal((len(graph.entities), DIMENSIONS), np.float32)
    print(f"{graph}, best of {READ_COUNT} reads")
    (kgdb_rates, extra_seconds), baseline_rates = (
        measure_kgdb_rates(graph, table),
        measure_baseline_rates(graph, table),
    )
    print(f"{'per second':<16}{'baseline':>10}{'kgdb':>10}{'ratio':>8}{'target':>8}")
    for job, target in TARGETS.items():
        ratio = kgdb_rates[job] / baseline_rates[job]
        print(
            f"{job:<16}{baseline_rates[job]:>10,.0f}{kgdb_rates[job]:>10,.0f}{ratio:>7.1f}x{target:>7}x"
        )
    for step, duration in extra_seconds.items():
        print(f"{step:<26}{duration:>8.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])

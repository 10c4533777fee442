"""Times reading RDF into a Graph against rdflib, and into Neo4j against rdflib-neo4j.

    python benchmarks/rdf.py --peers PYTHON [--sizes 30000 1000000 10000000] [--only graph|neo4j]

PYTHON has rdflib-neo4j. The data is synthetic: papers and people, with 40% literals. Each side
imports into a separate server, first cold and then warm, under other IRIs. The peers are timed on
the first --sample triples of a larger file, which favours kgdb on a cold server: the peer's
warming up is spread over fewer triples. Imports of modules are not timed.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from itertools import count, islice
from pathlib import Path
from time import perf_counter

TERMS = "http://example.org/terms#"
RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
XSD = "http://www.w3.org/2001/XMLSchema#"
PEER_BATCH = 5000


def iter_statements(size, site):
    draw, papers = random.Random(0).randrange, size // 10

    def format_link(subject, predicate, kind, target_count):
        return f"{subject} <{TERMS}{predicate}> <{site}{kind}/{draw(target_count)}> .\n"

    for index in count():
        paper = f"<{site}paper/{index}>"
        yield f"{paper} <{RDF_TYPE}> <{TERMS}Kind{draw(12)}> .\n"
        yield f'{paper} <{TERMS}title> "On the matter of {draw(10**9)}, part {index}" .\n'
        yield f'{paper} <{TERMS}year> "{1950 + draw(70)}"^^<{XSD}integer> .\n'
        yield f'{paper} <{TERMS}topic> "topic {draw(500)}"@en .\n'
        yield from (format_link(paper, "author", "person", papers // 2) for _ in range(2))
        yield from (format_link(paper, "cites", "paper", papers) for _ in range(2))
        if index % 2:
            person = f"<{site}person/{index // 2}>"
            yield f"{person} <{RDF_TYPE}> <{TERMS}Person> .\n"
            yield f'{person} <{TERMS}name> "Person {index}" .\n'
            yield f'{person} <{TERMS}phone> "+1 {draw(10**9)}" .\n'
            yield format_link(person, "memberOf", "group", papers // 100)


def generate_ntriples(directory, size, site, max_triples=None):
    path = Path(directory, f"{site}-{size}-{min(max_triples or size, size)}.nt")
    if not path.exists():
        with path.open("w", encoding="utf-8") as file:
            lines = iter_statements(size, f"http://example.org/{site}/")
            file.writelines(islice(lines, min(max_triples or size, size)))
    return path


def convert_file(path, suffix):
    import pyoxigraph

    prefixes = {"t": TERMS, "xsd": XSD}
    prefixes |= {kind: f"http://example.org/cold/{kind}/" for kind in ("paper", "person", "group")}
    pyoxigraph.serialize(pyoxigraph.parse(path=path), path.with_suffix(suffix), prefixes=prefixes)
    return path.with_suffix(suffix)


def time_call(function):
    start_time = perf_counter()
    function()
    return perf_counter() - start_time


def time_kgdb_parse(path):
    import kgdb.formats.rdf.reader  # noqa: F401
    from kgdb import sources

    return [time_call(lambda: sources.load(path))]


def time_peer_parse(path):
    import rdflib

    return [time_call(lambda: rdflib.Graph().parse(path))]


def time_kgdb_import(*paths):
    import kgdb.db.stores.rdf.importer
    import kgdb.formats.rdf.reader  # noqa: F401
    from kgdb import db
    from kgdb.pipeline.rdf import import_rdf

    def load(path):
        import_rdf(database, path, graph=Path(path).stem)
        database.read("CALL db.awaitIndexes(3600)")

    with db.connect() as database:
        return [time_call(lambda path=path: load(path)) for path in paths]


def time_peer_import(*paths):
    import neo4j
    import rdflib
    from rdflib_neo4j import Neo4jStore, Neo4jStoreConfig

    auth = (os.environ["NEO4J_USERNAME"], os.environ["NEO4J_PASSWORD"])
    config = Neo4jStoreConfig(custom_prefixes={"t": TERMS}, batching=True, batch_size=PEER_BATCH)

    def load(path):
        graph = rdflib.Graph(store=Neo4jStore(config=config, neo4j_driver=driver))
        graph.parse(path)
        graph.close(True)

    uri = os.environ["NEO4J_URI"]
    with neo4j.GraphDatabase.driver(uri, auth=auth, telemetry_disabled=True) as driver:
        driver.execute_query("CALL db.ping()")
        return [time_call(lambda path=path: load(path)) for path in paths]


def run_in_child(python, job, *paths, environment=()):
    """Run `job` under `python`. Return the seconds per file and the peak memory in MB."""
    command = [python, __file__, "child", job.__name__, *map(str, paths)]
    process = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | dict(environment)
    )
    if process.returncode:
        raise SystemExit(f"{job.__name__} failed:\n{process.stderr[-3000:]}")
    return json.loads(process.stdout.splitlines()[-1])


def run_on_new_server(python, job, *paths):
    from kgdb import db

    with tempfile.TemporaryDirectory() as home:
        server = db.LocalServer(home=Path(home))
        try:
            return run_in_child(
                python, job, *paths, environment=server.get_environment() | {"KGDB_HOME": home}
            )
        finally:
            server.stop()


def print_row(job, size, sample, kgdb_seconds, peer_seconds, memory):
    rate, peer_rate = size / kgdb_seconds, sample / peer_seconds
    print(
        f"{job:<16}{size:>12,}{rate:>10,.0f}{peer_rate:>10,.0f}{rate / peer_rate:>7.1f}x"
        f"{memory:>9,.0f}{sample:>12,}{os.getloadavg()[0]:>6.1f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True)
    parser.add_argument("--sizes", type=int, nargs="+", default=[30_000, 1_000_000])
    parser.add_argument("--sample", type=int, default=200_000)
    parser.add_argument("--only", choices=["graph", "neo4j"])
    options = parser.parse_args()
    print(f"{'':<16}{'triples':>12}{'kgdb/s':>10}{'peer/s':>10}   ratio  kgdb MB    peer on  load")
    for size in options.sizes:
        sample = min(size, options.sample)
        with tempfile.TemporaryDirectory() as directory:
            for suffix in () if options.only == "neo4j" else (".nt", ".ttl", ".rdf", ".jsonld"):
                files = [
                    generate_ntriples(directory, size, "cold", max_triples)
                    for max_triples in (size, sample)
                ]
                full_file, sample_file = (
                    files if suffix == ".nt" else (convert_file(f, suffix) for f in files)
                )
                [kgdb_seconds], memory = run_in_child(sys.executable, time_kgdb_parse, full_file)
                [peer_seconds], _ = run_in_child(options.peers, time_peer_parse, sample_file)
                print_row(f"Graph, {suffix}", size, sample, kgdb_seconds, peer_seconds, memory)
            if options.only != "graph":
                states = ("cold", "warm")
                full_files, sample_files = (
                    [generate_ntriples(directory, size, state, n) for state in states]
                    for n in (size, sample)
                )
                kgdb_seconds, memory = run_on_new_server(
                    sys.executable, time_kgdb_import, *full_files
                )
                peer_seconds, _ = run_on_new_server(options.peers, time_peer_import, *sample_files)
                for state, *seconds in zip(states, kgdb_seconds, peer_seconds, strict=True):
                    print_row(f"Neo4j, {state}", size, sample, *seconds, memory)


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        seconds = globals()[sys.argv[2]](*sys.argv[3:])
        print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))
    else:
        main()

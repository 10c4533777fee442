"""The features that `everything.py` times through each interface, and their baselines."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, cached_property
from http.client import HTTPConnection
from itertools import count, cycle
from time import perf_counter, process_time
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import numpy as np
import polars as pl
import synthetic
from service import TOKEN, run_service

import kgdb
from kgdb import db
from kgdb.db.queries.review import REVIEW_ACTIONS
from kgdb.graph.holdout import Holdout

SEED, BULK_SIZE, DIM, NEGATIVES = 2027, 500, 200, 512
TRIPLE_COLUMNS = ("head", "relation", "tail")
BASE_SETTINGS = {"epochs": 1, "dim": DIM, "negatives": NEGATIVES, "calibrate": False}


class Feature(NamedTuple):
    name: str
    # Called with the result of `setup`, which is not timed.
    function: Callable
    setup: Callable
    # Returns the name and the seconds of a target, a peer or a hardware limit.
    baseline: Callable | None = None
    repeats: bool = True


def get_cpu_seconds():
    """Return the CPU time of this process and its finished commands, excluding servers."""
    return process_time() + sum(os.times()[2:4])


clock = perf_counter


def time_call(function, *arguments):
    start_time = clock()
    function(*arguments)
    return clock() - start_time


def make_limit(name, function):
    return lambda: (f"limit: {name}", min(time_call(function), time_call(function)))


def make_target(seconds, name=""):
    return lambda: (f"target{name and ': '}{name}", seconds)


def run_python(*arguments):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)


@cache
def measure_import_seconds(modules):
    return min(time_call(run_python, "-c", f"import {modules}") for _ in range(2))


class Workload(ExitStack):
    """A graph with its file, model, database and service, each created on first use."""

    def __init__(self, name, scale, seconds, directory, peers):
        super().__init__()
        self.name, self.scale, self.seconds, self.peers = name, scale, seconds, peers
        self.directory, self._path_counter = directory / f"{name}-{scale}", count()
        shutil.rmtree(self.directory / "scratch", ignore_errors=True)
        (self.directory / "scratch").mkdir(parents=True)

    def make_scratch_path(self, suffix=""):
        return self.directory / "scratch" / f"s{next(self._path_counter)}{suffix}"

    @cached_property
    def file(self):
        if not (file := self.directory / f"{self.name}.tsv").exists():
            synthetic.write_graph(file, self.scale, SEED)
        return file

    @cached_property
    def graph(self):
        return kgdb.load(self.file)

    @cached_property
    def split(self):
        """The graph with explicit splits, so that training skips the final held-out pass."""
        return Holdout.from_graph(self.graph, 0, None).graph

    @cached_property
    def rows(self):
        return pl.read_csv(self.file, separator="\t")

    @cached_property
    def rdf(self):
        line = pl.format("<urn:x:{}> <urn:x:{}> <urn:x:{}> .", *TRIPLE_COLUMNS)
        file = self.make_scratch_path(".nt")
        self.rows.select(line).write_csv(file, include_header=False, quote_style="never")
        return file

    @cached_property
    def update_file(self):
        """A file of triples about new entities, 0.1% of the size of the graph."""
        file, rows = self.make_scratch_path(".tsv"), self.rows.head(len(self.rows) // 1000)
        rows.with_columns(head="new" + pl.col("head")).write_csv(file, separator="\t")
        return file

    @cached_property
    def tables(self):
        (directory := self.make_scratch_path()).mkdir()
        pl.DataFrame({"id": self.graph.entities}).write_csv(directory / "things.csv")
        self.rows.write_csv(directory / "links.csv")
        return directory

    @cached_property
    def _triples(self):
        return cycle(
            self.rows.head(50_000).unique(TRIPLE_COLUMNS[:2], maintain_order=True).to_dicts()
        )

    def next_triple(self):
        """Return a triple whose (head, relation) differs from that of the previous call."""
        return next(self._triples)

    def query(self):
        return {column: value for column, value in self.next_triple().items() if column != "tail"}

    def next_new_entity_query(self):
        edges = [self.next_triple() | {"head": "newcomer"} for _ in range(3)]
        return {"head": "newcomer", "relation": edges[0]["relation"], "edges": edges}

    def train(self):
        kgdb.train(self.graph, time=self.seconds).save(self.directory / self.name)

    @property
    def model(self):
        if not (self.directory / self.name).exists():
            self.train()
        return self.directory / self.name

    def copy(self):
        return shutil.copytree(self.model, self.make_scratch_path())

    def open(self):
        return kgdb.open(self.model)

    @cached_property
    def database(self):
        return self.enter_context(db.connect())

    def published(self):
        if not any(info.name == self.name for info in db.list_published_models(self.database)):
            self.open().publish()
        return self.database

    @cached_property
    def link(self):
        """A predicted link that the model has published."""
        [row] = db.query(self.published(), "predicted-links", {"model": self.name, "limit": 1})
        return {column: row[column] for column in TRIPLE_COLUMNS}

    @cached_property
    def service(self):
        self.published()
        url, _ = self.enter_context(run_service(self.model, self.name, "--allow-review"))
        return urlsplit(url).netloc

    def make_matmul_limit(self, get_query_count, dim=None):
        """Return a baseline: the matrix products that score all entities for the queries."""

        def baseline():
            import torch

            table = torch.randn(len(self.graph.entities), dim or self.open().vectors.shape[1])
            block = torch.randn(min(get_query_count(), 256), table.shape[1])
            name, seconds = make_limit("the matrix products", lambda: block @ table.T)()
            return name, seconds * get_query_count() / len(block)

        return baseline

    @cached_property
    def biggraph(self):
        from harness import run_peer_benchmark

        graph = self.split
        rates = run_peer_benchmark(
            self.peers, "biggraph", graph, dim=DIM, negatives=NEGATIVES, from_batch=50
        )
        sizes = {
            "train": len(graph.get_triples("train")),
            "rank": 2 * len(graph.get_triples("test")),
        }
        return {job: ("peer: PyTorch-BigGraph", size / rates[job]) for job, size in sizes.items()}


def list_python_features(workload):
    def read():
        return pl.read_csv(workload.file, separator="\t")

    def read_encoded():
        return read().cast(pl.Categorical).unique()

    def parse():
        import pyoxigraph

        return sum(1 for _ in pyoxigraph.parse(path=workload.rdf))

    def hash_files():
        return [hashlib.file_digest(path.open("rb"), "sha256") for path in workload.model.iterdir()]

    def warm_up():
        """Compile or load the kernels before timing starts, and return the graph."""
        kgdb.train(synthetic.graph(0.0002), time=1)
        return workload.graph

    def train_embedding():
        return kgdb.train(workload.split, "complex", **BASE_SETTINGS)

    def count_test_queries():
        return 2 * len(workload.open().trained_model.holdout.get_held_out_triples("test"))

    def take_triples(size):
        return [tuple(workload.next_triple().values()) for _ in range(size)]

    def predict_for_new(model):
        request = workload.next_new_entity_query()
        model.predict(**request | {"edges": [tuple(edge.values()) for edge in request["edges"]]})

    def select_baseline(job, fallback):
        return (lambda: workload.biggraph[job]) if workload.peers else fallback

    def make_model_feature(name, function, baseline=None, repeats=True):
        return Feature(name, function, workload.open, baseline, repeats)

    def make_database_feature(name, function, setup=workload.published):
        return Feature(name, function, setup, repeats=False)

    def get_database():
        return workload.database

    def count_equivalent_queries():
        # Forward and backward are three products, on each of two sides.
        return 6 * NEGATIVES * len(workload.graph.triples) // len(workload.graph.entities)

    single_limit, bulk_limit, copy = (
        workload.make_matmul_limit(lambda: 1),
        workload.make_matmul_limit(lambda: BULK_SIZE),
        f"{workload.name}-copy",
    )
    return [
        Feature(
            "read", kgdb.load, lambda: workload.file, make_limit("polars, to codes", read_encoded)
        ),
        Feature(
            "read RDF", kgdb.load, lambda: workload.rdf, make_limit("pyoxigraph's parser", parse)
        ),
        Feature("stats", lambda file: kgdb.load(file).statistics, lambda: workload.file),
        Feature(
            "init",
            lambda argument: kgdb.init(argument, out=workload.make_scratch_path(".toml")),
            lambda: workload.tables,
        ),
        Feature("to_networkx", lambda graph: graph.to_networkx(), lambda: workload.graph),
        Feature("to_pyg", lambda graph: graph.to_pyg(), lambda: workload.graph),
        Feature(
            "train",
            lambda _: workload.train(),
            warm_up,
            make_target(1.1 * workload.seconds, "--time"),
            False,
        ),
        Feature(
            "train an epoch",
            lambda _: train_embedding(),
            lambda: workload.model and workload.split,
            select_baseline("train", workload.make_matmul_limit(count_equivalent_queries, DIM)),
        ),
        Feature(
            "evaluate an embedding",
            lambda model: model.evaluate(),
            train_embedding,
            select_baseline("rank", workload.make_matmul_limit(count_test_queries, DIM)),
        ),
        Feature(
            "open", kgdb.open, lambda: workload.model, make_limit("reading and hashing", hash_files)
        ),
        make_model_feature(
            "save",
            lambda model: model.save(workload.make_scratch_path()),
            make_limit("copying", workload.copy),
        ),
        make_model_feature(
            "predict", lambda model: model.predict(**workload.query()), single_limit
        ),
        make_model_feature(
            f"predict_many, {BULK_SIZE}",
            lambda model: model.predict_many([workload.query() for _ in range(BULK_SIZE)]),
            make_target(BULK_SIZE / 2000, "2,000 a second"),
        ),
        make_model_feature(
            "predict_many, scores only",
            lambda model: model.predict_many(
                [workload.query() for _ in range(BULK_SIZE)], probabilities=False
            ),
            make_target(BULK_SIZE / 2000, "2,000 a second"),
        ),
        make_model_feature("predict for a new node", predict_for_new),
        make_model_feature(
            f"score_tails, {BULK_SIZE}",
            lambda model: model.score_tails(*np.array(take_triples(BULK_SIZE)).T[:2]),
            bulk_limit,
        ),
        make_model_feature(
            "rerank",
            lambda model: model.rerank(workload.graph.entities[:20], **workload.query()),
            single_limit,
        ),
        make_model_feature("check, 100", lambda model: model.check(take_triples(100))),
        make_model_feature("classify, 100", lambda model: model.classify(take_triples(100))),
        make_model_feature("explain", lambda model: model.explain(**workload.next_triple())),
        make_model_feature("rules", lambda model: model.rules()),
        # A second call would find every candidate list in the cache.
        make_model_feature(
            "evaluate",
            lambda model: model.evaluate(),
            workload.make_matmul_limit(count_test_queries),
            False,
        ),
        make_model_feature(
            "evaluate relations", lambda model: model.evaluate_relations(sample=200)
        ),
        make_model_feature("discover", lambda model: model.discover(), repeats=False),
        make_model_feature(
            "update", lambda model: model.update(workload.update_file), repeats=False
        ),
        make_database_feature(
            "load",
            lambda argument: db.load(argument, kgdb.load(workload.file, graph=copy)),
            get_database,
        ),
        make_database_feature("unload", lambda argument: db.unload(argument, copy), get_database),
        make_database_feature(
            "publish", lambda model: model.publish(), lambda: get_database() and workload.open()
        ),
        make_database_feature("read a database", lambda argument: db.read(argument, workload.name)),
        make_database_feature(
            "export", lambda _: kgdb.export(workload.make_scratch_path(".nt"), graph=workload.name)
        ),
    ]


def list_cli_features(workload):
    def make_command_feature(name, arguments, baseline=None, repeats=True):
        return Feature(
            name, lambda argument: run_python("-m", "kgdb", *argument), arguments, baseline, repeats
        )

    def make_import_baseline(modules, margin=0.0):
        title = f"target: {margin} s over" if margin else "limit:"
        return lambda: (f"{title} import {modules}", measure_import_seconds(modules) + margin)

    def format_options(values):
        return [f"--{name}={value}" for name, value in values.items()]

    def with_database(*arguments):
        workload.published()
        return arguments

    torch, polars, neo4j = (
        make_import_baseline("torch"),
        make_import_baseline("numpy, polars"),
        make_import_baseline("neo4j"),
    )
    is_tiny, copy, budget = (
        workload.name == "tiny",
        f"{workload.name}-cli",
        ["--time", workload.seconds],
    )
    compare_options = ["--model=transe", "--model=distmult", "--epochs=1"]
    tuning = ["--model=distmult", "--trials=2", "--epochs=1"]
    commands = [
        make_command_feature(
            "stats", lambda: ["stats", workload.file], make_target(1) if is_tiny else polars
        ),
        make_command_feature(
            "predict",
            lambda: ["predict", workload.model, *format_options(workload.query())],
            make_import_baseline("torch", 1.5),
            False,
        ),
        make_command_feature(
            "explain", lambda: ["explain", workload.model, *workload.next_triple().values()], torch
        ),
        make_command_feature(
            "evaluate", lambda: ["evaluate", workload.model, "--sample=200"], torch
        ),
        make_command_feature(
            "load", lambda: with_database("load", workload.file, "--graph", copy), repeats=False
        ),
        make_command_feature("unload", lambda: ["unload", copy], repeats=False),
        make_command_feature(
            "query",
            lambda: with_database("query", "predicted-links", f"--param=model={workload.name}"),
            neo4j,
        ),
    ]
    # These add only startup time to the Python features, so they run on the tiny graph only.
    return commands + is_tiny * [
        make_command_feature("--help", lambda: ["--help"], make_import_baseline("typer")),
        make_command_feature("models", lambda: ["models"], torch),
        make_command_feature(
            "init",
            lambda: ["init", workload.tables, "--out", workload.make_scratch_path(".toml")],
            polars,
            False,
        ),
        make_command_feature(
            "train",
            lambda: ["train", workload.file, "--out", workload.make_scratch_path(), *budget],
            repeats=False,
        ),
        make_command_feature(
            "compare",
            lambda: [
                "compare",
                workload.file,
                *compare_options,
                "--out",
                workload.make_scratch_path(),
            ],
            None,
            False,
        ),
        make_command_feature(
            "rerank",
            lambda: [
                "rerank",
                workload.model,
                workload.next_triple()["tail"],
                *format_options(workload.query()),
            ],
            torch,
        ),
        make_command_feature(
            "tune",
            lambda: ["tune", workload.file, *tuning, "--out", workload.make_scratch_path(".toml")],
            None,
            False,
        ),
        make_command_feature("rules", lambda: ["rules", workload.model], torch),
        make_command_feature("check", lambda: ["check", workload.model, "--time=2"]),
        make_command_feature("discover", lambda: ["discover", workload.model], torch),
        make_command_feature(
            "update", lambda: ["update", workload.copy(), workload.update_file], torch, False
        ),
        make_command_feature(
            "publish",
            lambda: with_database("publish", workload.model, "--name", copy),
            torch,
            False,
        ),
        make_command_feature("unpublish", lambda: ["unpublish", copy], neo4j, False),
        make_command_feature(
            "export",
            lambda: with_database(
                "export", workload.make_scratch_path(".nt"), "--graph", workload.name
            ),
        ),
        make_command_feature("db status", lambda: ["db", "status"], make_import_baseline("typer")),
        make_command_feature("complete", lambda: ["complete", "world"], repeats=False),
    ]


def list_cypher_features(workload):
    def get_parameter_value(name):
        rarest = workload.rows["relation"].value_counts(sort=True)["relation"].tail(2)
        return {
            "model": workload.name,
            "graph": workload.name,
            "entity": (triple := workload.next_triple())["head"],
            "text": triple["head"][-5:],
            "first": triple["relation"],
            "second": triple["relation"],
            "instance_of": rarest[0],
            "subclass_of": rarest[1],
            **workload.link,
        }[name]

    def make_query_feature(query):
        def setup():
            required_names = [
                parameter.name for parameter in query.parameters if parameter.default is None
            ]
            return cycle(
                [{name: get_parameter_value(name) for name in required_names} for _ in range(20)]
            )

        baseline = make_limit("a round trip", lambda: workload.database.read("RETURN 1"))
        return Feature(
            query.name,
            lambda argument: db.query(workload.database, query.name, next(argument)),
            setup,
            baseline,
        )

    def review(link):
        for action in ("accept", "withdraw", "reject", "withdraw"):
            db.query(workload.database, action, link | {"model": workload.name})

    # `containing-concepts` requires a model with concept spheres.
    read_queries = [
        query
        for query in db.list_named_queries()
        if query.name not in {*REVIEW_ACTIONS, "containing-concepts"}
    ]
    return [
        *map(make_query_feature, read_queries),
        Feature("four reviews", review, lambda: workload.link),
    ]


def list_http_features(workload):
    def send_request(connection, method, path, values):
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        if method == "GET":
            connection.request(method, f"{path}?{urlencode(values)}", headers=headers)
        else:
            connection.request(method, path, json.dumps(values), headers)
        response = connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise RuntimeError(f"{response.status} {body.decode()}")

    def connect():
        return HTTPConnection(workload.service)

    def make_route_feature(name, values=dict, baseline=None):
        baseline = baseline or make_limit(
            "GET /health", lambda: send_request(connect(), "GET", "/health", {})
        )
        return Feature(
            name,
            lambda argument: send_request(argument, *name.split(), values()),
            connect,
            baseline,
        )

    def review(connection):
        for action in ("accept", "withdraw", "reject", "withdraw"):
            send_request(connection, "POST", f"/{action}", workload.link)

    def next_node_query():
        return {"node": workload.next_triple()["head"]}

    get_paths = ["discover", "reviews", "model", "model/quality", "model/map", "ready", "metrics"]
    return [
        Feature(
            "serve",
            lambda _: send_request(connect(), "GET", "/ready", {}),
            workload.published,
            repeats=False,
        ),
        make_route_feature("GET /predict", workload.query, make_target(0.01)),
        make_route_feature(
            "POST /predict", lambda: {"queries": [workload.query() for _ in range(20)]}
        ),
        make_route_feature("POST /predict/new", workload.next_new_entity_query),
        make_route_feature(
            "POST /score", lambda: {"triples": [workload.next_triple() for _ in range(20)]}
        ),
        make_route_feature("GET /explain", workload.next_triple),
        make_route_feature("GET /search", lambda: {"q": workload.next_triple()["head"][-5:]}),
        make_route_feature("GET /similar", next_node_query),
        make_route_feature("GET /neighbourhood", next_node_query),
        *(make_route_feature(f"GET /{name}") for name in get_paths),
        Feature("four reviews", review, connect),
    ]


INTERFACES = {
    "python": list_python_features,
    "cli": list_cli_features,
    "cypher": list_cypher_features,
    "http": list_http_features,
}

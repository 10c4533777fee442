"""Times `GET /predict` of a real `kgdb serve` and Neo4j, and checks it against the Python API.

    python benchmarks/service.py DIR [--seconds 15] [--soak SECONDS] [--home DIRECTORY]

One client gives the latency, and 16 the throughput. `--soak` instead sustains 16 clients, reloads
the model at 1/3 of the duration, and restarts the database at 2/3. It fails on a mismatched
response or on an error outside the restart. Everything runs on loopback, on a copy of the model.
"""

import argparse
import asyncio
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import cycle
from math import inf
from pathlib import Path
from time import monotonic
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import numpy as np
import psutil

import kgdb
from kgdb import db
from kgdb.serialization import model_directories

CLIENT_COUNT, K, QUERY_COUNT = 16, 10, 40_000
# Neo4j's queries are slow until the JVM has JIT-compiled them.
WARM_UP_SECONDS = 10
TOLERANCE = 1e-4
TOKEN = secrets.token_hex(24)


class Exchange(NamedTuple):
    query_index: int
    sent_at: float
    received_at: float
    status: int
    body: bytes


class LoadGenerator:
    """Clients that each send a request after their previous response, over raw sockets."""

    def __init__(self, url, queries):
        self._address = urlsplit(url)
        paths = [f"/predict?{urlencode(query | {'k': K})}" for query in queries]
        self._requests = cycle(enumerate(paths))

    async def run(self, client_count, seconds):
        exchanges, deadline = [], monotonic() + seconds

        async def run_client():
            streams = await self._connect()
            while (sent_at := monotonic()) < deadline:
                query_index, path = next(self._requests)
                status, body = await self._exchange(streams, path)
                exchanges.append(Exchange(query_index, sent_at, monotonic(), status, body))
                if status != 200:
                    await asyncio.sleep(0.1)
            streams[1].close()

        await asyncio.gather(*(run_client() for _ in range(client_count)))
        return exchanges

    async def get(self, path):
        streams = await self._connect()
        response = await self._exchange(streams, path)
        streams[1].close()
        return response

    def _connect(self):
        return asyncio.open_connection(self._address.hostname, self._address.port)

    async def _exchange(self, streams, path):
        reader, writer = streams
        headers = f"Host: {self._address.netloc}\r\nAuthorization: Bearer {TOKEN}"
        writer.write(f"GET {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
        return int(head[9:12]), await reader.readexactly(length)


def sample_distinct_queries(model):
    """Return up to QUERY_COUNT distinct queries, from the test triples first."""
    graph, rng, distinct_queries = model.graph, np.random.default_rng(0), {}
    for triples in (graph.get_triples("test"), graph.triples):
        for head, relation, tail in rng.permutation(triples)[:QUERY_COUNT].tolist():
            distinct_queries |= dict.fromkeys([("head", head, relation), ("tail", tail, relation)])
    return [
        {column: graph.entities[anchor], "relation": graph.relations[relation]}
        for column, anchor, relation in list(distinct_queries)[:QUERY_COUNT]
    ]


def find_mismatches(model, queries, exchanges):
    """Return the successful exchanges whose links, order or scores differ from `model`'s."""
    successful = [exchange for exchange in exchanges if exchange.status == 200]
    query_indices, expected = (
        sorted({exchange.query_index for exchange in successful}),
        defaultdict(list),
    )
    for start in range(0, len(query_indices), 500):
        chunk = query_indices[start : start + 500]
        for row in model.predict_many([queries[index] for index in chunk], K).to_dicts():
            expected[chunk[row.pop("query")]].append(row)
    return [
        exchange
        for exchange in successful
        if not links_match(json.loads(exchange.body), expected[exchange.query_index])
    ]


def links_match(links, expected):
    def is_close(actual_value, expected_value):
        return actual_value == expected_value or (
            isinstance(actual_value, float) and abs(actual_value - expected_value) <= TOLERANCE
        )

    return len(links) == len(expected) and all(
        link.keys() == row.keys() and all(is_close(link[key], row[key]) for key in row)
        for link, row in zip(links, expected, strict=True)
    )


def print_latency(title, exchanges):
    latencies_ms = [
        1000 * (exchange.received_at - exchange.sent_at)
        for exchange in exchanges
        if exchange.status == 200
    ]
    rate = len(latencies_ms) / (exchanges[-1].received_at - exchanges[0].sent_at)
    median, p99, maximum = np.percentile(latencies_ms, [50, 99, 100])
    print(
        f"{title}: {rate:,.0f} responses/s; median {median:.1f} ms, 99th percentile {p99:.1f} ms, "
        f"maximum {maximum:,.0f} ms; statuses {dict(Counter(e.status for e in exchanges))}"
    )


async def measure_performance(load_generator, model, queries, seconds, processes):
    exchanges = []
    for title, client_count, fraction in [
        ("1 client", 1, 1 / 3),
        (f"{CLIENT_COUNT} clients", CLIENT_COUNT, 1),
    ]:
        initial_cpu_times = [sum(process.cpu_times()[:2]) for process in processes.values()]
        results = await load_generator.run(client_count, fraction * seconds)
        print_latency(title, results)
        cpu_times = [
            f"{name} {1000 * (sum(process.cpu_times()[:2]) - start) / len(results):.2f}"
            for (name, process), start in zip(processes.items(), initial_cpu_times, strict=True)
        ]
        print(f"  CPU ms per request: {', '.join(cpu_times)}")
        exchanges += results
    failed = [exchange for exchange in exchanges if exchange.status != 200]
    return exchanges, find_mismatches(model, queries, exchanges), failed


async def run_soak_test(load_generator, model, queries, seconds, service, model_directory, server):
    # A different calibrator distinguishes the two models' responses without retraining.
    calibrator = model.trained_model.calibrator
    halved_calibrator = replace(calibrator, missing_fraction=calibrator.missing_fraction / 2)
    updated_model = kgdb.Predictor(replace(model.trained_model, calibrator=halved_calibrator))
    started, rss_samples, initial_model_info = monotonic(), [], await load_generator.get("/model")
    load_task = asyncio.create_task(load_generator.run(CLIENT_COUNT, seconds))

    async def sample_memory():
        while not load_task.done():
            rss_samples.append(service.memory_info().rss / 1e6)
            await asyncio.sleep(seconds / 200)

    async def inject_event(fraction, steps, path, is_complete):
        await asyncio.sleep(started + fraction * seconds - monotonic())
        event_start = monotonic()
        for step in steps:
            await asyncio.to_thread(step)
        while not is_complete(await load_generator.get(path)):
            if monotonic() > started + seconds + 60:
                raise SystemExit(f"Timed out waiting for {path} to reflect the event.")
            await asyncio.sleep(0.1)
        return event_start, monotonic()

    exchanges, _, (saved_at, reloaded_at), (stopped_at, recovered_at) = await asyncio.gather(
        load_task,
        sample_memory(),
        inject_event(
            1 / 3,
            [lambda: updated_model.save(model_directory)],
            "/model",
            lambda response: response != initial_model_info,
        ),
        inject_event(
            2 / 3, [server.stop, server.start], "/ready", lambda response: response[0] == 200
        ),
    )

    def select_overlapping(start, end):
        return [
            exchange
            for exchange in exchanges
            if exchange.received_at >= start and exchange.sent_at <= end
        ]

    print_latency(f"{CLIENT_COUNT} clients", exchanges)
    print(
        f"The reload took {reloaded_at - saved_at:.1f} s "
        f"and the restart {recovered_at - stopped_at:.1f} s."
    )
    rss_medians = (f"{np.median(chunk):,.0f}" for chunk in np.array_split(rss_samples, 10))
    print(f"Median service RSS (MB) per tenth of the run: {', '.join(rss_medians)}")
    # During the reload, a response from either model is correct.
    during_reload = set(select_overlapping(saved_at, reloaded_at))
    old_mismatches = set(find_mismatches(model, queries, select_overlapping(-inf, reloaded_at)))
    new_mismatches = set(find_mismatches(updated_model, queries, select_overlapping(saved_at, inf)))
    expected_errors = {
        exchange
        for exchange in select_overlapping(stopped_at, recovered_at)
        if exchange.status == 503
    }
    failed = [
        exchange
        for exchange in exchanges
        if exchange.status != 200 and exchange not in expected_errors
    ]
    return (
        exchanges,
        list((old_mismatches | new_mismatches) - during_reload | (old_mismatches & new_mismatches)),
        failed,
    )


@contextmanager
def run_service(model_directory, name, *options):
    command = [
        sys.executable,
        "-m",
        "kgdb",
        "serve",
        model_directory,
        "--name",
        name,
        "--port=0",
        "--json",
    ]
    environment = os.environ | {"KGDB_TOKEN": TOKEN}
    with subprocess.Popen([*command, *options], env=environment, stdout=subprocess.PIPE) as service:
        try:
            line = service.stdout.readline() or sys.exit("The service did not start.")
            yield json.loads(line)["url"], psutil.Process(service.pid)
        finally:
            service.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model_directory", metavar="DIR", help="a saved model")
    parser.add_argument("--seconds", type=float, default=15, help="duration of the 16-client load")
    parser.add_argument("--soak", type=float, metavar="SECONDS")
    parser.add_argument("--home", help="keeps the database between runs [default: a new one]")
    arguments = parser.parse_args()
    source_directory = model_directories.find_model_directory(arguments.model_directory)
    model = kgdb.open(source_directory)
    queries = sample_distinct_queries(model)
    with ExitStack() as stack:
        temporary_directory = stack.enter_context(tempfile.TemporaryDirectory())
        model_directory = shutil.copytree(source_directory, Path(temporary_directory, "model"))
        os.environ["KGDB_HOME"] = arguments.home or temporary_directory
        os.environ.pop("NEO4J_URI", None)
        server = db.LocalServer()
        stack.callback(server.stop)
        url, service = stack.enter_context(run_service(model_directory, model.name))
        load_generator = LoadGenerator(url, queries)
        warm_up_load = LoadGenerator(url, queries[::-1])
        for client_count in (1, CLIENT_COUNT):
            asyncio.run(warm_up_load.run(client_count, WARM_UP_SECONDS / 2))
        if arguments.soak:
            benchmark = run_soak_test(
                load_generator, model, queries, arguments.soak, service, model_directory, server
            )
        else:
            neo4j = psutil.Process(server.get_status()["pid"])
            processes = {"service": service, "Neo4j": neo4j, "clients": psutil.Process()}
            benchmark = measure_performance(
                load_generator, model, queries, arguments.seconds, processes
            )
        exchanges, mismatches, failed = asyncio.run(benchmark)
    distinct_count = len({exchange.query_index for exchange in exchanges})
    print(
        f"{len(exchanges):,} requests for {distinct_count:,} distinct queries: "
        f"{len(mismatches):,} mismatched responses, {len(failed):,} unexpected errors."
    )
    for exchange in [*mismatches[:1], *failed[:1]]:
        print(
            f"For {queries[exchange.query_index]}: {exchange.status} "
            f"{exchange.body[:600].decode(errors='replace')}"
        )
    sys.exit(bool(mismatches or failed))


if __name__ == "__main__":
    main()

"""Compares several workers with one: MRR, memory per worker, and the bytes and time of a step.

python benchmarks/workers.py [SOURCE] [--workers N] [--model NAME] [--epochs N] [--dim N]

Every process has one thread, and all meet on the loopback interface.
"""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter, process_time, sleep

import torch.distributed as dist

import kgdb
from kgdb import distributed
from kgdb.training.trainer import Trainer

MAX_MRR_GAP, MAX_TABLE_FRACTION = 0.01, 0.6


def instrument_trainer(measurements):
    """Time each step up to the start of the next, which includes sampling and synchronization."""
    original, last = Trainer._train_steps, {}

    def run_timed_steps(trainer, batches, rng, counters, loss):
        embedding = trainer._embedding
        group = getattr(embedding, "group", None)
        now = {"wall": perf_counter(), "cpu": process_time(), "bytes": group and group.sent_bytes}
        if counters.step_count > 0 and last:
            for key in now:
                measurements.setdefault(key, []).append((now[key] or 0) - (last[key] or 0))
        last.update(now)
        stepped = original(trainer, batches, rng, counters, loss)
        borrowed = 0
        if group and stepped:
            request_counts = embedding.exchange_plans["entity"].request_counts
            borrowed = sum(request_counts) - request_counts[group.rank]
        rows = len(embedding.tables["entity"])
        measurements["local"] = rows / embedding.entity_count
        measurements["held"] = max(
            measurements.get("held", 0), (rows + borrowed) / embedding.entity_count
        )
        return stepped

    Trainer._train_steps = run_timed_steps


def run_worker(source, model, out, settings):
    measurements, settings = {}, json.loads(settings)
    instrument_trainer(measurements)
    (distributed if distributed.is_worker() else kgdb).train(source, model, out=out, **settings)
    measurements["wall"], measurements["cpu"] = (
        median(measurements["wall"]),
        median(measurements["cpu"]),
    )
    measurements["bytes"] = sum(measurements["bytes"]) / len(measurements["bytes"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps(measurements | {"peak": peak * (1 if sys.platform == "darwin" else 1024)}))


def launch_workers(workers, *arguments):
    """Start workers as torchrun does, but with a store that listens only on loopback."""
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    common = {f"{library}_NUM_THREADS": 1 for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
    common |= {"MASTER_ADDR": host, "MASTER_PORT": store.port, "GROUP_RANK": 0}
    common |= {"WORLD_SIZE": workers, "LOCAL_WORLD_SIZE": workers}
    common |= {"TORCHELASTIC_RUN_ID": "benchmark", "TORCHELASTIC_USE_AGENT_STORE": True}
    processes = []
    for rank in range(workers):
        variables = {k: str(v) for k, v in (common | {"RANK": rank, "LOCAL_RANK": rank}).items()}
        command = [sys.executable, __file__, "work", *map(str, arguments)]
        processes.append(
            subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE)
        )
    while (exit_codes := {run.poll() for run in processes}) != {0}:
        if any(exit_codes):
            for run in processes:
                run.kill()
            raise SystemExit("A worker failed.")
        sleep(0.2)
    results = [json.loads(run.communicate()[0]) for run in processes]
    return {key: max(result[key] for result in results) for key in results[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="fb15k-237")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--model", default="complex")
    parser.add_argument("--calibrate", action="store_true", help="and compare the best links")
    for name, default in {"epochs": 4, "dim": 100, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    settings = vars(parser.parse_args())
    source, workers, model = (settings.pop(key) for key in ("source", "workers", "model"))
    print(f"{model} on {source}, {settings}. Each value is that of the worst worker.")
    print("workers    MRR  own rows  with borrowed  sent a step  wall a step  CPU a step  peak")
    results = {}
    for count in (1, workers):
        with tempfile.TemporaryDirectory() as directory:
            out = Path(directory, "model")
            result = results[count] = launch_workers(
                count, source, model, out, json.dumps(settings)
            )
            trained = kgdb.open(out)
        report = trained.evaluate(sample=25_000)
        result["mrr"] = report["mrr"]
        print(
            f"{count:7}{result['mrr']:7.4f}{result['local']:10.1%}{result['held']:15.1%}"
            f"{result['bytes'] / 1e3:10.0f} kB{result['wall'] * 1e3:10.2f} ms"
            f"{result['cpu'] * 1e3:9.2f} ms"
            f"{result['peak'] / 1e6:6.0f} MB",
            flush=True,
        )
        if settings["calibrate"]:
            best = trained.discover(1000)["probability"]
            print(f"{'':9}Mean probability of the best 1,000 links: {best.mean():.3f}")
            print(f"{'':9}{trained.probability_note}")
    print(f"Batch {trained.settings['batch']}, {trained.settings['negatives']} negatives.")
    gap = results[workers]["mrr"] - results[1]["mrr"]
    print(f"MRR differs by {gap:+.4f} (target: within {MAX_MRR_GAP}).")
    print(
        f"A worker holds {results[workers]['held']:.1%} of the table "
        f"(target: {MAX_TABLE_FRACTION:.0%})."
    )


if __name__ == "__main__":
    run_worker(*sys.argv[2:]) if sys.argv[1:2] == ["work"] else main()

"""Duration of complete commands on a large graph, and the peak memory of kgdb and Neo4j.

python benchmarks/scale.py FILE HOME [COMMAND...]

FILE comes from synthetic.py. HOME is the directory of the model and the local server, and is empty
before `complete`, which the other commands need. By default all are run.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median
from time import monotonic, sleep

import psutil

from kgdb import db

NAME, NEW_ENTITIES, REQUESTS = "large", 1000, 50


def get_resident_bytes(pid):
    """Return the RSS of process `pid` with its children, and that of the local server."""
    kgdb_bytes, server = 0, db.LocalServer().get_status().get("pid")
    with suppress(psutil.Error):
        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        kgdb_bytes = sum(
            process.memory_info().rss for process in processes if process.pid != server
        )
    with suppress(psutil.Error):
        return kgdb_bytes, psutil.Process(server).memory_info().rss if server else 0
    return kgdb_bytes, 0


def run_command(*arguments, on_first_line=None):
    """Run a kgdb command. Return its JSON, or `on_first_line` of its first JSON line."""
    command = [sys.executable, "-m", "kgdb", *map(str, arguments), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    start_time, sizes = monotonic(), [(0, 0)]
    with subprocess.Popen(command, **pipes) as child, ThreadPoolExecutor(2) as pool:

        def sample_memory():
            while child.poll() is None:
                sizes.append(get_resident_bytes(child.pid))
                sleep(0.5)

        def print_progress():
            last, sample_count = None, 1
            for line in child.stderr:
                if (title := line.split(":")[0].strip()) != last:
                    peak, sample_count = max(map(sum, sizes[sample_count - 1 :])) / 1e9, len(sizes)
                    seconds = monotonic() - start_time
                    print(f"  {seconds:5.0f} s {peak:4.1f} GB  {line.strip()}", flush=True)
                last = title

        pool.submit(sample_memory), pool.submit(print_progress)
        if on_first_line:
            try:
                result = on_first_line(json.loads(child.stdout.readline()))
            finally:
                child.terminate()
        else:
            result = json.loads(child.stdout.read() or sys.exit(f"{arguments[0]} failed."))
    kgdb_peak, total_peak = (
        max(kgdb_bytes for kgdb_bytes, _ in sizes) / 1e9,
        max(map(sum, sizes)) / 1e9,
    )
    print(
        f"{arguments[0]}: {monotonic() - start_time:.0f} s, {kgdb_peak:.1f} GB, "
        f"{total_peak:.1f} with Neo4j"
    )
    return result


def main(file, home, *requested):
    os.environ["KGDB_HOME"] = home
    with Path(file).open(encoding="utf-8") as lines:
        triples = [line.split() for line in islice(lines, 1, 1 + 10 * NEW_ENTITIES)]

    def run_update():
        with tempfile.TemporaryDirectory() as directory:
            rows = (f"new{i // 10}\t{r}\t{t}\n" for i, (_, r, t) in enumerate(triples))
            Path(directory, "new.tsv").write_text("".join(rows), encoding="utf-8")
            run_command("update", NAME, Path(directory, "new.tsv"))

    def time_requests(service):
        times, token = [], service["token"] or os.environ["KGDB_TOKEN"]
        headers = {"Authorization": f"Bearer {token}"}
        for head, relation, _ in triples[:REQUESTS]:
            query, before = (
                urllib.parse.urlencode({"head": head, "relation": relation}),
                monotonic(),
            )
            request = urllib.request.Request(f"{service['url']}/predict?{query}", headers=headers)
            with urllib.request.urlopen(request) as response:
                assert json.load(response)
            times.append(monotonic() - before)
        print(f"  GET /predict: median {1000 * median(times):.0f} ms, slowest {max(times):.1f} s")

    def run_complete():
        result = run_command("complete", file, "--name", NAME)
        print(json.dumps({key: result["metrics"][key] for key in ("mrr", "mrr_interval", "facts")}))

    commands = {
        "complete": run_complete,
        "stats": lambda: run_command("stats", file),
        "evaluate": lambda: run_command("evaluate", NAME),
        "predict": lambda: run_command(
            "predict", NAME, "--head", triples[0][0], "--relation", triples[0][1]
        ),
        "discover": lambda: run_command("discover", NAME),
        "serve": lambda: run_command("serve", NAME, "--port", 0, on_first_line=time_requests),
        "update": run_update,
        "publish": lambda: run_command("publish", NAME),
        "unpublish": lambda: run_command("unpublish", NAME),
        "unload": lambda: run_command("unload", Path(file).stem),
    }
    for name in requested or commands:
        try:
            commands[name]()
        finally:
            # Filling its vector index would slow the next command.
            db.LocalServer().stop()


if __name__ == "__main__":
    main(*sys.argv[1:])

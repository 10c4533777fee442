"""Training slowdown under CPU contention: python benchmarks/busy.py [MODEL...]

Training uses the thread settings of `kgdb train`. `--library` leaves the environment unchanged, as
a host program would. Variables such as OMP_WAIT_POLICY=ACTIVE are inherited, so their effect can be
measured.
"""

import argparse
import subprocess
import sys
from contextlib import contextmanager
from time import monotonic

from kgdb.utils import threads

MAX_SLOWDOWN, SCALE = 2.5, 0.01


@contextmanager
def run_busy_process():
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure_training_rate(engine, seconds):
    from kgdb.training.cpu_contention import limit_spin_waiting

    triples, known, start_time = (
        engine.holdout.graph.get_triples("train"),
        engine.holdout.train_index,
        monotonic(),
    )
    with limit_spin_waiting():
        history = engine.trainer.train_epochs(
            triples, known, epochs=10_000, deadline=start_time + seconds
        )
    return history.epochs * len(triples) / (monotonic() - start_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=["complex", "transe", "rotate", "conve"])
    parser.add_argument("--seconds", type=float, default=6, help="of each measurement")
    parser.add_argument("--library", action="store_true")
    options = parser.parse_args()
    if not options.library:
        threads.configure_process()
    import synthetic
    from harness import EngineBenchmark

    graph = synthetic.graph(SCALE)
    print(
        f"{threads.get_thread_count()} threads. Triples a second, alone and beside a busy process:"
    )
    for model in options.models:
        engine = EngineBenchmark(graph, model)
        measure_training_rate(engine, options.seconds / 4)
        idle_rate = measure_training_rate(engine, options.seconds)
        with run_busy_process():
            contended_rate = measure_training_rate(engine, options.seconds)
        slowdown = f"{idle_rate / contended_rate:.2f}x slower (target: {MAX_SLOWDOWN}x)"
        print(f"{model:10}{idle_rate:>10,.0f}{contended_rate:>10,.0f}  {slowdown}", flush=True)


if __name__ == "__main__":
    main()

"""Compiles the kernels of the stages after training, or loads them from the cache."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np

from kgdb.graph import Graph
from kgdb.graph.holdout import Holdout
from kgdb.inference.structure.graph_evidence import GraphEvidence
from kgdb.kernels import cache as store
from kgdb.kernels.cpu.neighborhoods import count_walks, find_directed_paths
from kgdb.rules.kernels.rule_features import compute_rule_features
from kgdb.rules.warmup import compile_rule_kernels
from kgdb.utils import progress, threads


@cache
def compile_evidence_kernels() -> None:
    """Compile or load the kernels of `GraphEvidence` and `LinkConstraints`, once per process."""
    triples = np.array([(head, 0, 3) for head in range(3)], np.int32)
    graph = Graph(name="", entities=list("abcd"), relations=["r"], triples=triples)
    evidence = GraphEvidence(Holdout(graph, graph, None))
    with progress.task("Preparing kernels"):
        evidence.compute_local_query_features(triples[:, 0], triples[:, 1])
        find_directed_paths(evidence.adjacency, triples, np.zeros(len(triples), np.bool_))
        count_walks(evidence.adjacency, np.zeros((0, 4), np.int32), np.zeros((0, 3), np.float32))


# Each stage's function, and the kernel that it compiles last or that takes longest.
_STAGES = {
    "rules": (compile_rule_kernels, compute_rule_features),
    "evidence": (compile_evidence_kernels, count_walks),
}


@contextmanager
def compile_kernels_in_background(*, rules: bool, evidence: bool) -> Iterator[None]:
    """Compile the kernels of these stages in a subprocess meanwhile, and load them on exit.

    With one thread, or if they are already cached, no subprocess is started.
    """
    names = [name for name, is_used in zip(_STAGES, (rules, evidence), strict=True) if is_used]
    uncached = [name for name in names if not store.is_cached(_STAGES[name][1])]
    with ExitStack() as stack:
        if uncached and threads.get_thread_count() > 1:
            # Any kernel that this process fails to cache is compiled after the yield.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *uncached],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        yield
        # The subprocess starts with the first stage, so this process starts with the last.
        for name in reversed(names):
            _STAGES[name][0]()


if __name__ == "__main__":
    for stage in sys.argv[1:]:
        _STAGES[stage][0]()

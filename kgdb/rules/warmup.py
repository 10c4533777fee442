"""Compiles the rule kernels, or loads them from the cache, by mining a tiny graph."""

from functools import cache

import numpy as np

from kgdb.graph import Graph
from kgdb.graph.triple_index import TripleIndex
from kgdb.rules.kernels.walks import MAX_BODY_LENGTH, find_rule_paths
from kgdb.rules.path_rules import PathRuleMiner
from kgdb.rules.rule_set import RuleSet
from kgdb.utils import progress


@cache
def compile_rule_kernels() -> None:
    """Compile or load the rule kernels, once per process."""
    triples = np.array([(head, r, 3) for head in range(3) for r in range(2)], np.int32)
    graph = Graph(name="", entities=list("abcd"), relations=list("rs"), triples=triples)
    known_triples = TripleIndex(graph, triples)
    with progress.task("Preparing rule kernels"):
        rule_set = RuleSet(PathRuleMiner(known_triples, 1, 0).mine(2), graph, known_triples)
        next(rule_set.scan_entities(triples[:, 0], triples[:, 1]))
        bodies = np.zeros((0, MAX_BODY_LENGTH), np.int32)
        find_rule_paths(rule_set.edges, 0, 0, bodies, 0, 0, bodies)

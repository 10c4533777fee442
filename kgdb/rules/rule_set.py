"""Path rules and rules with constants over one set of triples, ready to answer queries."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from kgdb.graph import Graph
from kgdb.graph.triple_index import CsrAdjacency, IdArray, Int32Array, TripleIndex, as_int32_array
from kgdb.kernels import map_in_threads
from kgdb.kernels.cpu.distances import Float32Array
from kgdb.rules.constant_rules import ConstantRules
from kgdb.rules.kernels.rule_features import (
    RULE_FEATURE_COUNT,
    PathRuleIndex,
    compute_rule_features,
)
from kgdb.rules.path_rules import PathRuleMiner, PathRuleTable
from kgdb.scoring.embedding import get_block_size
from kgdb.scoring.ranking import Scorer

# Fewer queries finish before another thread has started and allocated its buffers.
MIN_QUERIES_PER_THREAD = 16


class RuleSet(Scorer):
    """Applies mined path rules, and rules with constants that it counts on first use."""

    def __init__(
        self,
        path_rules: PathRuleTable,
        graph: Graph,
        known_triples: TripleIndex | Callable[[], TripleIndex],
    ) -> None:
        """Store the rules and the triples. The indexes are built on first use.

        Args:
            path_rules: The mined path rules.
            graph: Supplies the names, types and attributes of the entities.
            known_triples: The triples that rules are grounded in, or a function that indexes them.
        """
        self.path_rules, self.graph, self._known_triples = path_rules, graph, known_triples
        self._counts_by_rule: dict[int, list[int]] = {}

    @property
    def known_triples(self) -> TripleIndex:
        """The index of the triples that rules are grounded in, built on first use."""
        if callable(self._known_triples):
            self._known_triples = self._known_triples()
        return self._known_triples

    def with_triples(self, graph: Graph, known_triples: TripleIndex) -> "RuleSet":
        """Return the same rules over a graph with a few more triples and entities."""
        rule_set = RuleSet(self.path_rules, graph, known_triples)
        rule_set.constant_rules = ConstantRules(graph, known_triples, self.constant_rules)
        rule_set.path_rule_index = self.path_rule_index
        return rule_set

    @cached_property
    def edges(self) -> CsrAdjacency:
        """The CSR adjacency of `known_triples`."""
        return CsrAdjacency.from_index(self.known_triples)

    @cached_property
    def constant_rules(self) -> ConstantRules:
        """The rules with constants, counted on `known_triples`."""
        return ConstantRules(self.graph, self.known_triples)

    @cached_property
    def path_rule_index(self) -> tuple[PathRuleIndex, IdArray]:
        """The cached result of `PathRuleTable.build_index` for the path rules."""
        return self.path_rules.build_index(self.known_triples.relation_count)

    @cached_property
    def _support_counter(self) -> PathRuleMiner:
        """A miner over `known_triples` that only recounts rule support, and mines no rules."""
        return PathRuleMiner(self.known_triples, 0, 0)

    def get_rule_counts(self, rule: int) -> list[int]:
        """Return a path rule's support, pair count and sampled flag, counted in these triples."""
        if rule not in self._counts_by_rule:
            counts = self._support_counter.count_support(self.path_rules[np.array([rule])])
            self._counts_by_rule[rule] = counts[0].tolist()
        return self._counts_by_rule[rule]

    def compute_features(
        self, anchors: IdArray, directed_relation_ids: IdArray, shortlists: Int32Array
    ) -> Float32Array:
        """Complete each query's shortlist with rule candidates, and compute their features.

        Args:
            anchors: Entity ids, shape (queries,).
            directed_relation_ids: Shape (queries,).
            shortlists: Entity ids, shape (queries, k). Trailing -1 entries are filled in place.

        Returns:
            Shape (queries, k, RULE_FEATURE_COUNT), with the columns of `kernels.rule_features`.
        """
        return self._run_feature_kernel(
            anchors, directed_relation_ids, shortlists, np.zeros((0, 0), np.float32)
        )

    def scan_entities(
        self, anchors: IdArray, directed_relation_ids: IdArray
    ) -> Iterator[tuple[IdArray, Tensor]]:
        """Score each entity by its best rule's confidence. The next two rules break ties."""
        size = get_block_size(self.known_triples.entity_count)
        for start in range(0, len(anchors), size):
            block = np.arange(start, min(start + size, len(anchors)))
            scores = np.zeros((len(block), self.known_triples.entity_count), np.float32)
            self._run_feature_kernel(
                anchors[block], directed_relation_ids[block], as_int32_array(scores[:, :0]), scores
            )
            yield block, torch.from_numpy(scores)

    def _run_feature_kernel(
        self,
        anchors: IdArray,
        directed_relation_ids: IdArray,
        shortlists: Int32Array,
        scores: Float32Array,
    ) -> Float32Array:
        """Return rule features (queries, candidates, features), filling `shortlists` in place."""
        features = np.empty((*shortlists.shape, RULE_FEATURE_COUNT), np.float32)
        rules = (
            self.edges,
            self.path_rule_index[0],
            self.constant_rules.get_index(directed_relation_ids),
        )

        def compute_chunk(chunk: slice) -> None:
            queries = as_int32_array(anchors[chunk]), as_int32_array(directed_relation_ids[chunk])
            compute_rule_features(
                *rules, *queries, shortlists[chunk], features[chunk], scores[chunk]
            )

        map_in_threads(
            compute_chunk, len(shortlists), max(MIN_QUERIES_PER_THREAD, len(shortlists) // 8)
        )
        return features

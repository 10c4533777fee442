"""Finds the most probable new links, of each node or of the whole graph."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.graph import Triples
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.triple_index import IdArray, to_forward_triples
from kgdb.inference.calibration.query_rates import predict_log_query_rates
from kgdb.inference.calibration.sampling import MIN_FILL
from kgdb.inference.discovery.entailment import EntailmentChecker
from kgdb.inference.discovery.selection import diversify_links, drop_conflicts
from kgdb.inference.entity_partitions import Coverage, PartitionSchedule, choose_partition_count
from kgdb.inference.link_scorer import LinkScorer, sort_by_probability
from kgdb.inference.structure.graph_evidence import GraphEvidence, is_role_excluded
from kgdb.utils import progress

# A batch has this many queries per requested link, and at least a constant number.
QUERIES_PER_LINK, MIN_BATCH_QUERIES = 4, 4000
# This many of a batch's answers per query get a probability. On a large graph, nearly each costs
# an inverse query of its own.
CANDIDATES_PER_QUERY, LARGE_GRAPH_CANDIDATES_PER_QUERY = 1.5, 0.3
# The search ends after a batch that supplies less than this fraction of the requested links.
MIN_BATCH_YIELD = 0.005
# The queries without answers that are considered in all, and at least in one partition.
MAX_EMPTY_QUERIES, MIN_EMPTY_QUERIES = 400_000, 20_000
# This many links per requested one are kept until the list is made varied.
RESERVE_FACTOR = 3
# An entity may be eligible for hundreds of relations. Its links are in those of highest affinity.
MAX_RELATIONS_PER_NODE = 20
# A node without edges is eligible for a relation that this fraction of its strata has.
MIN_ISOLATED_FILL = 0.25
EXTRA_ANSWERS_PER_NODE = 5

DiscoveryResult = tuple[pl.DataFrame, Coverage]


@dataclass(frozen=True)
class LinkFinder:
    """One search for new links.

    Attributes:
        link_scorer: Scores the candidates.
        entailment: Set if the source declares axioms or types.
        relation: The id of the only relation to search, or None for all.
        implied: Whether to keep only the links that are entailed or reverse a known fact, or only
            the others.
        includes_chance: Whether to search the relations that did no better than chance.
    """

    link_scorer: LinkScorer
    entailment: EntailmentChecker | None
    relation: int | None
    implied: bool = False
    includes_chance: bool = True

    def find_top_links(self, count: int, seconds: float | None) -> DiscoveryResult:
        """Return the `count` most probable new links, and the coverage.

        Queries are answered in descending order of their expected missing answers, until they
        stop yielding.
        """
        roles = np.unique(self._graph.reverses.roles[self._list_relation_ids()])
        schedule = self._create_schedule(roles, seconds)
        links = self.link_scorer.score_links(self._list_reverses(count))
        for partition in schedule.iter_partitions("Searching for new links"):
            if self.entailment or not self.implied:
                share = -(-count // schedule.partition_count)
                links = self._search_queries(
                    *self._rank_queries(roles, partition), links, count, share
                )
        links = self._merge_links([links], count)
        if self.relation is None and not self.implied:
            links, skipped_count = diversify_links(links, self._graph, count)
            if skipped_count:
                progress.note(
                    f"{skipped_count:,} probable links are left out, because many better ones have "
                    "the same relation and node. `kgdb discover --relation NAME` lists them all."
                )
        return links.head(count), self._get_coverage(schedule)

    def find_top_links_per_node(self, count: int, seconds: float | None) -> DiscoveryResult:
        """Return up to `count` new links from each eligible head, and the coverage."""
        relation_ids = self._list_relation_ids().reshape(2, -1)[0]
        is_unfiltered = self.relation is None and not self.entailment
        depth = count + 1 if is_unfiltered else 4 * count + EXTRA_ANSWERS_PER_NODE
        schedule = self._create_schedule(relation_ids, seconds)
        frames = [
            self._search_nodes(relation_ids, partition, depth)
            for partition in schedule.iter_partitions("Searching for each node's new links")
        ]
        frames.append(self.link_scorer.score_links(self._list_reverses()))
        links = self._merge_links(frames).filter(pl.int_range(pl.len()).over("head") < count)
        return links, self._get_coverage(schedule)

    @property
    def _graph(self) -> GraphEvidence:
        return self.link_scorer.shared.evidence

    def _list_relation_ids(self) -> IdArray:
        """Return the directed relations to search: the forward ones, then their inverses."""
        relation_ids = self.link_scorer.all_triples.get_directed_relation_ids(self.relation)
        is_chance = np.tile(self.link_scorer.is_chance_relation, 2)[relation_ids]
        return relation_ids if self.includes_chance else relation_ids[~is_chance]

    def _create_schedule(self, relation_ids: IdArray, seconds: float | None) -> PartitionSchedule:
        """Return the schedule of entity partitions for searching `relation_ids` in `seconds`."""
        entity_count, scan_cost = (
            self._graph.known_triples.entity_count,
            self.link_scorer.scorer.scan_cost,
        )
        query_count = int(self._graph.anchor_counts[relation_ids].sum())
        return PartitionSchedule(
            entity_count, choose_partition_count(query_count, scan_cost, entity_count), seconds
        )

    def _get_coverage(self, schedule: PartitionSchedule) -> Coverage:
        """Return the number of entities searched, and the recall of the neighbour index if any."""
        index = self.link_scorer.scorer.neighbor_index
        recall = index.recall if index else None
        return Coverage(schedule.searched_count, self._graph.known_triples.entity_count, recall)

    def _list_reverses(self, max_count: int | None = None) -> Triples:
        """If `implied`, return the best of the unknown links that reverse a known fact."""
        holdout, reverses = self._graph.holdout, self._graph.reverses
        facts = holdout.known_triples[: None if self.implied else 0]
        links = reverses.reverse_links(facts[reverses.partners[facts[:, 1]] >= 0])
        is_searched = np.isin(links[:, 1], self._list_relation_ids())
        links = links[is_searched & ~holdout.excluded_index.contains(*links.T)]
        scores = self.link_scorer.scorer.relation_scorer.score(*links.T)
        return links[np.lexsort((-scores, -reverses.overlaps[links[:, 1]]))[:max_count]]

    def _rank_queries(
        self, roles: IdArray, partition: slice
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return a partition's query keys and their expected missing answers, descending."""
        graph, estimator = self._graph, self.link_scorer.estimator
        blocks = []
        for anchors, block_roles, fills in graph.strata.iter_queries(
            graph.local_entities[partition], roles
        ):
            mask = fills >= MIN_FILL * (self.relation is None)
            blocks.append((anchors[mask], block_roles[mask], fills[mask]))
        anchors, roles, fills = map(np.concatenate, zip(*blocks, strict=True))
        order = np.argsort(-fills, kind="stable")[
            : np.count_nonzero(fills >= 1)
            + max(MAX_EMPTY_QUERIES // partition.step, MIN_EMPTY_QUERIES)
        ]
        order = order[~graph.is_saturated(anchors[order], roles[order])]
        anchors, roles = anchors[order], roles[order]
        features = graph.compute_local_query_features(anchors, roles)
        rates = np.exp(predict_log_query_rates(estimator.calibrator.query_rates, features))
        counts = rates * np.tile(estimator.missing_fractions, 2)[roles]
        counts = np.maximum(counts, graph.is_mandatory_slot(roles, features))
        order = np.argsort(-counts, kind="stable")
        order = order[self.implied | ~is_role_excluded(features)[order]]
        return graph.known_triples.encode_queries(anchors, roles)[order], counts[order]

    def _search_queries(
        self,
        keys: NDArray[np.int64],
        missing_counts: NDArray[np.float64],
        links: pl.DataFrame,
        count: int,
        share: int,
    ) -> pl.DataFrame:
        """Merge the answers to the ranked queries `keys` into the sorted `links`.

        Args:
            keys: Query keys, best first.
            missing_counts: Their expected numbers of missing answers.
            links: The best links so far.
            count: The number of links requested.
            share: The number of them that these queries are expected to supply.
        """
        size = min(max(MIN_BATCH_QUERIES, QUERIES_PER_LINK * share), self.link_scorer.batch_size)
        for start in range(0, len(keys), size):
            order = start + np.argsort(keys[start : start + size])
            found = self._answer_queries(
                keys[order], missing_counts[order], max(size, QUERIES_PER_LINK * share)
            )
            previous, links = links, self._merge_links([links, found], count)
            # A partition is judged by its own part of the list, which is all that it will keep.
            new_links = links.head(min(count, RESERVE_FACTOR * share)).join(
                previous, TRIPLE_COLUMNS, "anti"
            )
            if (
                len(links) >= count
                and len(new_links) < MIN_BATCH_YIELD * share
                and not self.implied
            ):
                break
        return links

    def _answer_queries(
        self, keys: NDArray[np.int64], missing_counts: NDArray[np.float64], nominal_size: int
    ) -> pl.DataFrame:
        """Score the answers with the highest expected counts, for sorted query `keys`."""
        link_scorer, known = self.link_scorer, self._graph.known_triples
        top_answers, log_shares = link_scorer.estimator.extractor.find_top_answers(keys)
        answers, (anchors, roles) = top_answers.answers.copy(), known.decode_queries(keys)
        link_scorer.replace_with_baselines(anchors, roles, answers, log_shares)
        log_counts = (log_shares + np.log(missing_counts)[:, None]).ravel()
        factor = (
            LARGE_GRAPH_CANDIDATES_PER_QUERY
            if link_scorer.scorer.neighbor_index
            else CANDIDATES_PER_QUERY
        )
        limit = round(factor * nominal_size)
        cells = np.argsort(-log_counts, kind="stable")[: np.count_nonzero(log_counts > -np.inf)]
        rows, columns = np.divmod(
            cells[: None if self.implied else RESERVE_FACTOR * limit], answers.shape[1]
        )
        directed_triples = np.column_stack([anchors[rows], roles[rows], answers[rows, columns]])
        links = to_forward_triples(directed_triples, known.relation_count)
        links = self._filter_links(self._graph.reverses.canonicalize_links(links, self.relation))
        distinct = np.sort(np.unique(links, return_index=True, axis=0)[1])
        return link_scorer.score_links(links[distinct[:limit]], top_answers)

    def _merge_links(self, frames: list[pl.DataFrame], count: int | None = None) -> pl.DataFrame:
        """Return the distinct, consistent links of `frames`, sorted, with a reserve for `count`."""
        links = pl.concat(frames).unique(TRIPLE_COLUMNS, maintain_order=True)
        links = sort_by_probability(
            links if self.implied else links.filter(~pl.col("is_violation"))
        )
        links = drop_conflicts(links, self._graph, self.link_scorer.shared.constraints)
        return links if count is None else links.head(min(RESERVE_FACTOR * count, len(links)))

    def _search_nodes(self, relation_ids: IdArray, partition: slice, depth: int) -> pl.DataFrame:
        """Score the new links among the top `depth` answers of each entity in `partition`."""
        anchors, relation_ids = self._list_node_queries(relation_ids, partition)
        answers, scores = self.link_scorer.find_candidates(anchors, relation_ids, depth)
        rows, columns = np.nonzero(np.isfinite(scores))
        links = np.column_stack([anchors[rows], relation_ids[rows], answers[rows, columns]])
        return self.link_scorer.score_links(self._filter_links(links.astype(np.int32)))

    def _list_node_queries(
        self, relation_ids: IdArray, partition: slice
    ) -> tuple[IdArray, IdArray]:
        """Return the unsaturated queries that suit the entities in `partition`."""
        graph, known = self._graph, self._graph.known_triples
        anchors, ids, affinities = self.link_scorer.shared.roles.find_eligible_queries(
            relation_ids, partition
        )
        frame = pl.DataFrame({"anchor": anchors, "affinity": affinities})
        ranks = frame.select(pl.col("affinity").rank("min", descending=True).over("anchor"))
        is_selected = (affinities >= 1) | (ranks.to_series().to_numpy() <= MAX_RELATIONS_PER_NODE)
        keys = [known.encode_queries(anchors, ids)[is_selected]]
        entities = graph.local_entities[partition]
        for anchors, roles, fills in graph.strata.iter_queries(
            entities[known.degrees[entities] == 0]
        ):
            for ids in (roles, graph.reverses.equivalents[roles]):
                is_selected = (fills >= MIN_ISOLATED_FILL) & np.isin(ids, relation_ids)
                keys.append(known.encode_queries(anchors, ids)[is_selected])
        anchors, ids = known.decode_queries(np.unique(np.concatenate(keys)))
        is_open = ~graph.is_saturated(anchors, ids)
        return anchors[is_open], ids[is_open]

    def _filter_links(self, links: Triples) -> Triples:
        """Keep the links that are new both ways, well typed, and entailed only if requested."""
        graph, known, excluded = (
            self._graph,
            self._graph.known_triples,
            self.link_scorer.excluded_triples,
        )
        heads, relations, tails = links.T
        is_valid = self.link_scorer.has_allowed_types(links) & ~graph.is_saturated(heads, relations)
        is_valid &= ~graph.is_saturated(tails, relations + known.relation_count)
        if known.type_constraints and not self.implied:
            is_valid &= ~known.type_constraints.has_type_conflict(links)
        for directed in (links, graph.reverses.reverse_links(links)):
            is_valid &= ~excluded.contains(*directed.T)
        links = links[is_valid]
        is_entailed = np.zeros(len(links), np.bool_)
        if self.entailment:
            is_entailed = self.entailment.is_entailed(links)
        return np.asarray(links[is_entailed == self.implied])

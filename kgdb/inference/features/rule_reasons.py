"""Finds the rules that support a link, each with known triples that satisfy its body."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kgdb.graph import Graph
from kgdb.graph.atoms import Atom, UnaryAtom
from kgdb.graph.triple_index import IdArray, Int32Array
from kgdb.inference.features.base import LinkReason
from kgdb.rules.clauses import (
    LENGTH_DISCOUNT,
    Clause,
    build_atom,
    build_constant_clause,
    build_path_atoms,
    build_path_clause,
    get_display_name,
)
from kgdb.rules.kernels.walks import MAX_BODY_LENGTH, find_rule_paths
from kgdb.rules.path_rules import MIN_SUPPORT, invert_bodies
from kgdb.rules.rule_set import RuleSet

MIN_CONFIDENCE = 0.01
# A rule with constants is preferred to a path only if it is this many times as confident.
CONSTANT_RULE_CONFIDENCE_FACTOR = 2
# The number of edges that the search for one rule's path may traverse.
MAX_SEARCH_STEPS = 20_000


def format_triple(graph: Graph, triple: Atom) -> str:
    """Return "head -[relation]-> tail" with display names."""
    head, tail = (get_display_name(graph.entity_names, name) for name in triple[::2])
    return f"{head} -[{get_display_name(graph.relation_names, triple.relation)}]-> {tail}"


class RuleReasonFinder:
    """Explains links, given by ids, with the rules of `rule_set`."""

    def __init__(self, rule_set: RuleSet) -> None:
        self._rule_set, self._graph = rule_set, rule_set.graph
        self._relation_count = rule_set.known_triples.relation_count

    def find_reasons(self, head: int, relation: int, tail: int, max_count: int) -> list[LinkReason]:
        """Return the most confident reasons, including a path from head to tail if one exists."""
        paths = list(self._iter_path_reasons(head, relation, tail, 4 * max_count))
        paths = _drop_redundant_paths(_sort_by_confidence(paths))
        constants = self._find_constant_reasons(head, relation, tail, max_count)
        reasons = _sort_by_confidence(paths + constants)[:max_count]
        if paths and not any(reason.connects_endpoints for reason in reasons):
            reasons[-1] = paths[0]
        return reasons

    def find_best_reason(self, head: int, relation: int, tail: int) -> LinkReason | None:
        """Return the best path, unless a rule with constants is far more confident."""
        path = next(self._iter_path_reasons(head, relation, tail, 1), None)
        threshold = CONSTANT_RULE_CONFIDENCE_FACTOR * _get_clause(path).confidence if path else 0
        if threshold >= 1:
            return path
        others = _sort_by_confidence(self._find_constant_reasons(head, relation, tail, 1))
        return others[0] if others and _get_clause(others[0]).confidence > threshold else path

    def find_similar_triples(
        self, head: int, relation: int, tail: int, max_count: int
    ) -> list[tuple[Atom, float]]:
        """Return the known triples of `relation` most similar to a link, with their similarities.

        The similarity is the cosine between sets of unary predicates, averaged over both ends.
        """
        known_triples, rules = self._rule_set.known_triples, self._rule_set.constant_rules
        queries, predicates = known_triples.distinct_queries, rules.predicates_by_entity
        heads, _, answer_counts = queries[queries[:, 1] == relation].T
        heads = np.repeat(heads, answer_counts)
        tails = known_triples.answers[np.repeat(queries[:, 1] == relation, queries[:, 2])]
        norms = np.sqrt(np.diff(predicates.indptr).clip(min=1))

        def compute_cosines(entity: int, others: IdArray) -> IdArray:
            """Return the cosine similarity of the predicate sets of `entity` and each other one."""
            overlaps = predicates[[entity]].astype(np.int32) @ rules.entities_by_predicate
            return np.asarray(overlaps.toarray()[0][others] / norms[others] / norms[entity])

        similarities = (compute_cosines(head, heads) + compute_cosines(tail, tails)) / 2
        order = np.argsort(-similarities, kind="stable")
        is_eligible = ((heads != head) | (tails != tail)) & (similarities > 0)
        names, relation_name = self._graph.entities, self._graph.relations[relation]
        return [
            (Atom(names[heads[i]], relation_name, names[tails[i]]), float(similarities[i]))
            for i in order[is_eligible[order]][:max_count]
        ]

    @cached_property
    def _sorted_rules(self) -> tuple[IdArray, IdArray, Int32Array, Int32Array]:
        """Path rules by relation and descending quality: ids, offsets, bodies, inverted bodies."""
        rules = self._rule_set.path_rules
        qualities = rules.confidences * LENGTH_DISCOUNT ** (rules.bodies >= 0).sum(1)
        order = np.lexsort((-qualities, rules.relations))
        is_reliable = (rules.confidences >= MIN_CONFIDENCE) & (rules.counts[:, 0] >= MIN_SUPPORT)
        order = order[is_reliable[order]]
        offsets = np.searchsorted(rules.relations[order], np.arange(self._relation_count + 1))
        bodies = rules.bodies[order]
        return order, offsets, bodies, invert_bodies(bodies, self._relation_count)

    def _iter_path_reasons(
        self, head: int, relation: int, tail: int, max_count: int
    ) -> Iterator[LinkReason]:
        """Yield a reason for each path rule whose body connects `head` to `tail`, best first."""
        rule_ids, offsets, bodies, inverted_bodies = self._sorted_rules
        graph, degrees = self._graph, self._rule_set.known_triples.degrees
        rows = slice(*offsets[relation : relation + 2])
        # Searching from the end with the lower degree visits fewer edges.
        is_reversed = degrees[tail] < degrees[head]
        search = (tail, head, inverted_bodies[rows]) if is_reversed else (head, tail, bodies[rows])
        paths = np.full((len(rule_ids[rows]), MAX_BODY_LENGTH + 1), -1, np.int32)
        find_rule_paths(self._rule_set.edges, *search, MAX_SEARCH_STEPS, max_count, paths)
        for row in np.flatnonzero(paths[:, 0] >= 0):
            names = [graph.entities[entity] for entity in paths[row].tolist() if entity >= 0]
            names = names[::-1] if is_reversed else names
            path = build_path_atoms(graph, names, bodies[rows][row].tolist())
            clause = build_path_clause(self._rule_set, rule_ids[rows][row])
            name = get_display_name(graph.relation_names, clause.head.relation)
            pairs = f"{clause.body_count:,}{' sampled' * clause.is_sampled} pairs"
            counts = f"Of {pairs} joined in this way, {clause.support:,} are also joined by {name}."
            premise = ", ".join(format_triple(graph, triple) for triple in path)
            yield LinkReason(f"{premise}. {counts}", path, connects_endpoints=True, clause=clause)

    def _find_constant_reasons(
        self, head: int, relation: int, tail: int, max_count: int
    ) -> list[LinkReason]:
        """Return the reasons from rules whose constant is the link's head or its tail."""
        return [
            *self._iter_constant_reasons(head, relation + self._relation_count, tail, max_count),
            *self._iter_constant_reasons(tail, relation, head, max_count),
        ]

    def _iter_constant_reasons(
        self, entity: int, directed_relation_id: int, constant: int, max_count: int
    ) -> Iterator[LinkReason]:
        """Yield the rules by which `entity` answers (`constant`, `directed_relation_id`, ?)."""
        graph, rules = self._graph, self._rule_set.constant_rules
        if (head := rules.find_edge_predicate(constant, directed_relation_id)) is None:
            return
        matrix = rules.get_confidences(np.array([directed_relation_id]))
        row, predicates = slice(*matrix.indptr[head : head + 2]), rules.predicates_by_entity
        bodies, confidences = matrix.indices[row], matrix.data[row]
        entity_predicates = predicates.indices[slice(*predicates.indptr[entity : entity + 2])]
        # A role predicate only indicates the entity's type, which explains nothing.
        roles = bodies - len(rules.constants)
        is_role = (roles >= 0) & (roles < 2 * self._relation_count)
        mask = np.isin(bodies, entity_predicates) & (confidences >= MIN_CONFIDENCE) & ~is_role
        for body in bodies[mask][np.argsort(-confidences[mask], kind="stable")[:max_count]]:
            clause, name = build_constant_clause(self._rule_set, head, body), graph.entities[entity]
            label, [atom] = get_display_name(graph.entity_names, name), clause.body
            path: tuple[Atom, ...]
            if isinstance(atom, UnaryAtom):
                path, premise = (), f"{label} has the {atom.name or 'type'} {atom.value}"
            else:
                if entity == constant == rules.constants[body]:
                    # A self-loop does not explain itself.
                    continue
                neighbor = graph.entities[rules.constants[body]]
                triple = build_atom(graph, neighbor, rules.directed_relation_ids[body], name)
                path, premise = (triple,), format_triple(graph, triple)
            end = get_display_name(graph.entity_names, graph.entities[constant])
            relation = get_display_name(graph.relation_names, clause.head.relation)
            is_forward = directed_relation_id < self._relation_count
            link = f"{end} -[{relation}]-> X" if is_forward else f"X -[{relation}]-> {end}"
            population = f"{clause.body_count:,} entities X that are like {label} in this"
            counts = f"Of {population}, {clause.support:,} have {link}."
            yield LinkReason(f"{premise}. {counts}", path, clause=clause)


def _get_clause(reason: LinkReason) -> Clause:
    assert reason.clause
    return reason.clause


def _sort_by_confidence(reasons: list[LinkReason]) -> list[LinkReason]:
    """Sort `reasons` by the descending discounted confidence of their clauses."""
    return sorted(reasons, key=lambda reason: -_get_clause(reason).discounted_confidence)


def _drop_redundant_paths(reasons: list[LinkReason]) -> list[LinkReason]:
    """Drop each path that visits all entities of an earlier one."""
    kept: list[tuple[set[str], LinkReason]] = []
    for reason in reasons:
        entities = {name for triple in reason.path for name in triple[::2]}
        if not any(
            earlier == entities or (len(earlier) > 2 and earlier < entities) for earlier, _ in kept
        ):
            kept.append((entities, reason))
    return [reason for _, reason in kept]

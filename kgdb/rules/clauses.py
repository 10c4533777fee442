"""Rules as readable Horn clauses: atoms over variables and names, with their counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kgdb.graph import Graph
from kgdb.graph.atoms import Atom, Term, UnaryAtom, Variable
from kgdb.graph.name_index import NameIndex
from kgdb.rules.kernels.unary_predicates import CONFIDENCE_SMOOTHING
from kgdb.rules.rule_set import RuleSet

X, Y, INTERMEDIATE_VARIABLES = Variable("X"), Variable("Y"), [Variable(name) for name in "ABCD"]
LENGTH_DISCOUNT = 0.85


@dataclass(frozen=True)
class Clause:
    """A rule `head <- body` with its counts, which may come from a sample of the groundings."""

    head: Atom
    body: tuple[Atom | UnaryAtom, ...]
    # The number of groundings that satisfy the body, and of those that satisfy the head too.
    body_count: int
    support: int
    is_sampled: bool = False

    @property
    def confidence(self) -> float:
        """The support divided by the smoothed body count."""
        return self.support / (self.body_count + CONFIDENCE_SMOOTHING)

    @property
    def discounted_confidence(self) -> float:
        """The confidence, discounted by body length so that shorter rules win near-ties."""
        return self.confidence * LENGTH_DISCOUNT ** len(self.body)

    def format_rule(self, graph: Graph) -> str:
        """Return the rule as text, such as `citizen(X, Y) <- born_in(X, A), in(A, Y)`."""

        def format_atom(atom: Atom | UnaryAtom) -> str:
            if isinstance(atom, UnaryAtom):
                return f"{atom.name or 'type'}({atom.subject}, {atom.value!r})"
            terms = (
                term
                if isinstance(term, Variable)
                else repr(get_display_name(graph.entity_names, term))
                for term in atom[::2]
            )
            return f"{get_display_name(graph.relation_names, atom.relation)}({', '.join(terms)})"

        return f"{format_atom(self.head)} <- {', '.join(map(format_atom, self.body))}"


def get_display_name(names: NameIndex, id: str) -> str:
    """Return the label of `id`, or `id` itself if it has none."""
    return names.labels.get(id, id)


def build_atom(graph: Graph, start: Term, directed_relation_id: int, end: Term) -> Atom:
    """Return the atom for an edge from `start` to `end`, swapped for an inverse relation."""
    is_inverse, relation = divmod(directed_relation_id, len(graph.relations))
    head, tail = (end, start) if is_inverse else (start, end)
    return Atom(head, graph.relations[relation], tail)


def build_path_atoms(graph: Graph, terms: Iterable[Term], body: Iterable[int]) -> tuple[Atom, ...]:
    """Return one atom per directed relation in `body`, joining consecutive `terms`."""
    steps = zip(pairwise(terms), body, strict=False)
    return tuple(
        build_atom(graph, start, directed_relation_id, end)
        for (start, end), directed_relation_id in steps
    )


def build_path_clause(rule_set: RuleSet, rule: int) -> Clause:
    """Return the path rule with index `rule` as a clause, counted in the rule set's triples."""
    path_rules, graph = rule_set.path_rules, rule_set.graph
    body = [
        directed_relation_id
        for directed_relation_id in path_rules.bodies[rule].tolist()
        if directed_relation_id >= 0
    ]
    support, pairs, sampled = rule_set.get_rule_counts(rule)
    atoms = build_path_atoms(graph, [X, *INTERMEDIATE_VARIABLES[: len(body) - 1], Y], body)
    return Clause(
        build_atom(graph, X, path_rules.relations[rule], Y), atoms, pairs, support, bool(sampled)
    )


def build_constant_clause(rule_set: RuleSet, head: int, body: int) -> Clause:
    """Return the rule between the unary predicates `head` and `body`, with exact counts."""
    graph, constant_rules = rule_set.graph, rule_set.constant_rules
    subject = X if constant_rules.directed_relation_ids[head] >= len(graph.relations) else Y

    def build_predicate_atom(predicate: int) -> Atom | UnaryAtom:
        """Decode a predicate id: an edge to a constant, an edge to any entity, or a description."""
        role = predicate - len(constant_rules.constants)
        if role < 0:
            constant = graph.entities[constant_rules.constants[predicate]]
            return build_atom(
                graph, constant, constant_rules.directed_relation_ids[predicate], subject
            )
        if role < 2 * len(graph.relations):
            return build_atom(graph, subject, role, INTERMEDIATE_VARIABLES[0])
        return UnaryAtom(subject, *constant_rules.descriptions.row(role - 2 * len(graph.relations)))

    body_entities, head_atom = constant_rules.get_entities(body), build_predicate_atom(head)
    assert isinstance(head_atom, Atom)
    supporting_entities = np.intersect1d(
        body_entities, constant_rules.get_entities(head), assume_unique=True
    )
    return Clause(
        head_atom, (build_predicate_atom(body),), len(body_entities), len(supporting_entities)
    )


def select_top_clauses(
    rule_set: RuleSet, count: int, relation: int | None, include_constants: bool
) -> list[Clause]:
    """Return the most confident rules, in descending order of confidence.

    Args:
        rule_set: The rules.
        count: The maximum number of rules.
        relation: The id of the head relation, or None for all relations.
        include_constants: Whether to include rules with constants.
    """
    head_relation_ids = rule_set.known_triples.get_directed_relation_ids(relation)
    rule_indices = np.flatnonzero(
        np.isin(rule_set.path_rules.relations, head_relation_ids)
        & (rule_set.path_rules.counts[:, 0] >= 2)
    )
    # Take extra rules, since recounting changes their order slightly.
    order = rule_indices[
        np.argsort(-rule_set.path_rules.confidences[rule_indices], kind="stable")[: 2 * count + 50]
    ]
    clauses = [build_path_clause(rule_set, rule) for rule in order]
    if include_constants:
        rules = rule_set.constant_rules.confidences.tocoo()
        rule_indices = np.flatnonzero(
            np.isin(rule_set.constant_rules.directed_relation_ids, head_relation_ids)[rules.row]
        )
        order = rule_indices[np.argsort(-rules.data[rule_indices], kind="stable")[:count]]
        clauses += [
            build_constant_clause(rule_set, rules.row[rule], rules.col[rule]) for rule in order
        ]
    return sorted(clauses, key=lambda clause: (-clause.confidence, len(clause.body)))[:count]

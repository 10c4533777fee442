"""Generates Cypher for rules and paths. Users paste it, so names are literals, not parameters."""

import json
import re
from collections.abc import Sequence
from itertools import combinations

from kgdb.db.cypher import quote_identifier
from kgdb.db.layout import to_relationship_type
from kgdb.db.stores.live.nodes import Locator
from kgdb.graph import Graph
from kgdb.graph.atoms import Atom, Term, UnaryAtom, Variable
from kgdb.graph.name_index import PREFIXED_ID_PATTERN

# One comma-separated, optionally JSON-quoted value of a composite key.
KEY_VALUE_PATTERN = re.compile(r'(?:^|,)("(?:[^"\\]|\\.)*"|[^,]*)')


def format_string_literal(text: str) -> str:
    """Return `text` as a Cypher string literal."""
    # Neo4j decodes \uXXXX before it parses, but not after an escaped backslash.
    return json.dumps(text, ensure_ascii=False)


class CypherBuilder:
    """Builds queries against the stored form of `graph`. It needs no database connection.

    That form is the user's own nodes if `graph` has a locator, and otherwise what `load` writes.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph_name = graph.name
        self._locator = Locator.from_json(graph.locator) if graph.locator else None

    def build_subgraph_query(self, entity_ids: Sequence[str], triples: Sequence[Atom]) -> str:
        """Build a query that returns `entity_ids` and `triples`, for Neo4j Browser to draw."""
        ids = dict.fromkeys([*entity_ids, *(id for triple in triples for id in triple[::2])])
        nodes = {id: f"n{index}" for index, id in enumerate(ids)}
        edges = {f"r{index}": triple for index, triple in enumerate(dict.fromkeys(triples))}
        lines = [self._match_node(variable, id) for id, variable in nodes.items()]
        lines += [f"MATCH {self._format_edge(atom, nodes, name)}" for name, atom in edges.items()]
        return "\n".join([*lines, f"RETURN {', '.join([*nodes.values(), *edges])}"])

    def build_rule_query(self, head: Atom, body: Sequence[Atom | UnaryAtom]) -> str:
        """Build a query that returns the links that the rule infers and the graph lacks."""
        atoms = [atom for atom in body if isinstance(atom, Atom)]
        terms = [term for atom in (head, *atoms) for term in atom[::2]]
        constants = dict.fromkeys(term for term in terms if not isinstance(term, Variable))
        variables = list(dict.fromkeys(term for term in terms if isinstance(term, Variable)))
        nodes = {id: f"c{index}" for index, id in enumerate(constants)}
        lines = [self._match_node(variable, id) for id, variable in nodes.items()]
        scope = (
            ""
            if self._locator
            else f":KgdbEntity {{graph: {format_string_literal(self._graph_name)}}}"
        )
        patterns = [f"({variables[0]}{scope})", *(self._format_edge(atom, nodes) for atom in atoms)]
        head_terms = [_get_variable(term, nodes) for term in head[::2]]
        distinct_pairs = combinations(head_terms if constants else map(str, variables), 2)
        conditions = [
            *(_format_condition(atom) for atom in body if isinstance(atom, UnaryAtom)),
            *(f"{first} <> {second}" for first, second in distinct_pairs),
            f"NOT EXISTS {{ {self._format_edge(head, nodes)} }}",
        ]
        lines += [f"MATCH {', '.join(patterns)}", f"WHERE {' AND '.join(conditions)}"]
        lines.append(f"RETURN DISTINCT {head_terms[0]} AS head, {head_terms[1]} AS tail")
        return "\n".join(lines)

    def _format_edge(self, atom: Atom, nodes: dict[str, str], variable: str = "") -> str:
        """Format `atom` as the Cypher pattern `(head)-[variable:TYPE]->(tail)`."""
        edge_type = atom.relation if self._locator else to_relationship_type(atom.relation)
        head, tail = _get_variable(atom.head, nodes), _get_variable(atom.tail, nodes)
        return f"({head})-[{variable}:{quote_identifier(edge_type)}]->({tail})"

    def _match_node(self, variable: str, id: str) -> str:
        """Return the clause that binds `variable` to the node of the entity `id`."""
        if not self._locator:
            properties = (
                f"graph: {format_string_literal(self._graph_name)}, id: {format_string_literal(id)}"
            )
            return f"MATCH ({variable}:KgdbEntity {{{properties}}})"
        if id in self._locator.marks:
            return f"MATCH ({variable}) WHERE id({variable}) = {id.rpartition('#')[2]}"
        match = PREFIXED_ID_PATTERN.fullmatch(id)
        prefix = id[: match.start(1) - 1] if match else ""
        label = prefix[1:-1].replace("``", "`") if prefix.startswith("`") else prefix
        candidates = (k for k in self._locator.keys if k.is_bare or k.label in (label, None))
        key = min(candidates, key=lambda key: key.label != label)
        value = id if key.is_bare or not match else match[1]
        label = (key.label or "") if key.is_bare or label == "()" else label
        values = [
            json.loads(v) if v.startswith('"') else v for v in KEY_VALUE_PATTERN.findall(value)
        ]
        pairs = zip(key.properties, values if key.properties[1:] else [value], strict=False)
        conditions = (
            f"toString({variable}.{quote_identifier(name)}) = {format_string_literal(v)}"
            for name, v in pairs
        )
        label_clause = f":{quote_identifier(label)}" if label else ""
        return f"MATCH ({variable}{label_clause}) WHERE {' AND '.join(conditions)}"


def _format_condition(atom: UnaryAtom) -> str:
    """Format `atom` as a Cypher predicate on a node's label or on a property value."""
    if atom.name is None:
        return f"{atom.subject}:{quote_identifier(atom.value)}"
    # List concatenation accepts both a single value and a list.
    values = f"toStringList([] + {atom.subject}.{quote_identifier(atom.name)})"
    return f"{format_string_literal(atom.value)} IN {values}"


def _get_variable(term: Term, nodes: dict[str, str]) -> str:
    """Return `term` if it is a variable, or else the variable that `nodes` maps it to."""
    return term if isinstance(term, Variable) else nodes[term]

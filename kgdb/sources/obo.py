"""Convert an OBO ontology to a `Graph`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.obo import Clause, Stanza, read_stanzas
from kgdb.graph import Graph
from kgdb.graph.convert.frames import flatten_types
from kgdb.graph.core import TRIPLE_COLUMNS, Axiom
from kgdb.utils import progress

# The tag is the relation, and the value is the tail.
_HIERARCHY_TAGS = ("is_a", "instance_of")
# The value is a relation and a tail. That of `intersection_of` may be a class alone.
_RELATIONSHIP_TAGS = ("relationship", "intersection_of")
_TAGS = frozenset(
    [
        *_HIERARCHY_TAGS,
        *_RELATIONSHIP_TAGS,
        "id",
        "name",
        "namespace",
        "is_obsolete",
        "is_transitive",
    ]
)


def load_obo(path: Path, *, name: str, origin: str) -> Graph:
    """Read the terms and instances of an OBO file as entities, and their links as triples.

    Names become labels, and namespaces become types. Obsolete terms are omitted.

    Raises:
        InputError: If the file is unreadable or malformed.
    """
    triples, axioms, skipped = list[tuple[str, str, str]](), list[Axiom](), Counter[str]()
    labels: dict[str, dict[str, str]] = {"Term": {}, "Typedef": {}}
    types: dict[str, list[str]] = {}
    for stanza in read_stanzas(path, _TAGS):
        if stanza.kind not in ("Term", "Instance", "Typedef"):
            continue
        if not (id := stanza.get_value("id")):
            raise InputError(
                f"{path}, line {stanza.line_number}: the [{stanza.kind}] has no id. Add one."
            )
        if stanza.get_value("is_obsolete") == "true":
            skipped["obsolete stanzas"] += 1
            continue
        if label := stanza.get_value("name"):
            labels.get(stanza.kind, labels["Term"])[id] = label
        if stanza.kind == "Typedef":
            axioms += _read_axioms(id, stanza)
            continue
        types.setdefault(id, []).extend(filter(None, [stanza.get_value("namespace")]))
        for clause in stanza.clauses:
            if not (link := _read_link(clause, path)):
                continue
            if _is_existential(clause):
                triples.append((id, *link))
            else:
                skipped["links that are conditional, universal or optional"] += 1
    if skipped:
        counts = " and ".join(f"{count:,} {reason}" for reason, count in skipped.items())
        progress.note(f"{path}: skipped {counts}.")
    graph = Graph.from_frame(
        pl.DataFrame(triples, dict.fromkeys(TRIPLE_COLUMNS, pl.String), orient="row"),
        name=name,
        origin=origin,
        entities=list(types),
        entity_labels=labels["Term"],
        relation_labels=labels["Typedef"],
    )
    relations = set(graph.relations)
    graph = replace(graph, axioms=sorted({a for a in axioms if relations.issuperset(a[1:])}))
    return graph.with_types(flatten_types(list(types), types.values()))


def _read_link(clause: Clause, path: Path) -> tuple[str, str] | None:
    """Return the relation and the tail that `clause` states, if any."""
    if clause.tag not in (*_HIERARCHY_TAGS, *_RELATIONSHIP_TAGS):
        return None
    # No id has an exclamation mark, so it starts a comment even without a space.
    match clause.tag, clause.value.partition("!")[0].split():
        case "is_a" | "instance_of", [tail]:
            return clause.tag, tail
        case "relationship" | "intersection_of", [relation, tail]:
            return relation, tail
        case "intersection_of", [_]:
            return None
    expected = "one id" if clause.tag in _HIERARCHY_TAGS else "a relation and an id"
    raise InputError(
        f"{path}, line {clause.line_number}: {clause.tag} needs {expected}, and has "
        f"{clause.value!r:.120}. Correct it."
    )


def _is_existential(clause: Clause) -> bool:
    """Return whether the qualifiers of a link leave it true that every head has such a tail."""
    qualifiers = clause.qualifiers
    minimum = qualifiers.get("cardinality") or qualifiers.get("minCardinality")
    is_only_universal = qualifiers.get("all_only") == "true" != qualifiers.get("all_some")
    is_optional = minimum == "0" or (minimum is None and "maxCardinality" in qualifiers)
    return not (is_only_universal or is_optional or "gci_relation" in qualifiers)


def _read_axioms(relation: str, stanza: Stanza) -> list[Axiom]:
    """Return the axioms of a `[Typedef]` that hold between classes, as inverses do not."""
    axioms = [Axiom("subproperty", relation, c.value) for c in stanza.clauses if c.tag == "is_a"]
    if stanza.get_value("is_transitive") == "true":
        axioms.append(Axiom("transitive", relation, relation))
    return axioms

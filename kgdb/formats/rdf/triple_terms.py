"""Convert the triple terms of RDF 1.2 and RDF-star to the reification of RDF 1.1."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pyoxigraph import BlankNode, NamedNode, Quad, RdfFormat, Triple, parse

from kgdb.formats.rdf.namespaces import RDF, RDF_REIFIES, RDF_TYPE

# How the serializer begins a triple term.
TRIPLE_TERM_START = b"<<("

_TYPE, _STATEMENT, _REIFIES = map(NamedNode, (RDF_TYPE, f"{RDF}Statement", RDF_REIFIES))
_COMPONENTS = [NamedNode(RDF + name) for name in ("subject", "predicate", "object")]
_QUAD_LINE = re.compile(rb"(?P<triple>.*)\s(?P<graph><[^\s<>]*>|_:\S+)\s*\.\s*")


def reify_triple_terms(quads: Iterable[Quad]) -> Iterator[Quad]:
    """Yield `quads`, with each triple term replaced by a blank `rdf:Statement` that describes it.

    Equal terms get the same blank node. The described triple is not asserted.
    """
    for quad in quads:
        term, graph = quad.object, quad.graph_name
        if not isinstance(term, Triple):
            yield quad
            continue
        statement = _create_blank_node(str(term))
        yield Quad(quad.subject, quad.predicate, statement, graph)
        yield Quad(statement, _TYPE, _STATEMENT, graph)
        yield from reify_triple_terms(
            Quad(statement, component, value, graph)
            for component, value in zip(_COMPONENTS, term, strict=True)
        )


def parse_star_line(line: bytes, *, has_graphs: bool) -> list[Quad]:
    """Parse a line with quoted triples, `<< s p o >>`, which N-Triples and N-Quads 1.2 lack.

    Turtle has that syntax. Its parser gives each quoted triple a reifier with a random label,
    which is replaced by one that depends only on the triple.

    Args:
        line: A line of N-Triples-star or N-Quads-star.
        has_graphs: Whether the line may end with a graph name.

    Raises:
        SyntaxError: If the line is invalid.
    """
    try:
        quads = list(parse(line, RdfFormat.TURTLE))
    except SyntaxError:
        if not (has_graphs and (match := _QUAD_LINE.fullmatch(line))):
            raise
        quads = list(parse(b"%b { %b }" % match.group("graph", "triple"), RdfFormat.TRIG))
    reifiers: dict[object, BlankNode] = {}

    def relabel(term: Any) -> Any:
        """Return `term` with the stable labels of its reifiers."""
        if isinstance(term, Triple):
            return Triple(*map(relabel, term))
        return reifiers.get(term, term)

    # The parser yields a nested quoted triple before the one that contains it.
    for quad in quads:
        if quad.predicate == _REIFIES and str(quad.subject).encode() not in line:
            reifiers[quad.subject] = _create_blank_node(f"reifier {relabel(quad.object)}")
    return [Quad(*map(relabel, quad)) for quad in quads]


def _create_blank_node(identity: str) -> BlankNode:
    """Create a blank node whose label is a hash of `identity`.

    The label has the form of a parser's random ones, which `identity` may contain, so that
    `BlankNodeIdMapper` replaces it with a sequence number too.
    """
    return BlankNode(hashlib.blake2b(identity.encode(), digest_size=16).hexdigest())

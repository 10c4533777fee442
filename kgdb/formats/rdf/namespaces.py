"""Abbreviate IRIs. Prefixes and namespaces map one to one, so no two IRIs share a name.

The namespaces and IRIs that kgdb interprets.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from urllib.parse import quote, unquote

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
OWL = "http://www.w3.org/2002/07/owl#"
XSD = "http://www.w3.org/2001/XMLSchema#"
SKOS = "http://www.w3.org/2004/02/skos/core#"
# neosemantics' namespace for the names in a database that abbreviate no IRI.
NEO4J = "neo4j://graph.schema#"
KGDB = "urn:kgdb:"

RDF_TYPE = f"{RDF}type"
RDF_REIFIES = f"{RDF}reifies"
# The prefix of the graph names and resources in an export of predictions.
PREDICTIONS_PREFIX = f"{KGDB}predictions:"
# The prefix of blank node ids. No IRI starts with it.
BLANK_PREFIX = "_:"


# Hierarchies are recognised by these prefixes, so a file cannot change them.
FIXED_PREFIXES = {
    "rdf": RDF,
    "rdfs": RDFS,
    "owl": OWL,
    "xsd": XSD,
    "skos": SKOS,
    "wdt": "http://www.wikidata.org/prop/direct/",
}
WELL_KNOWN_PREFIXES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "dct": "http://purl.org/dc/terms/",
    "foaf": "http://xmlns.com/foaf/0.1/",
    "n4sch": NEO4J,
    "sch": "http://schema.org/",
    "schema": "https://schema.org/",
}
# Joins a prefix and a local name in Neo4j, where names that begin with "kgdb" are reserved.
SEPARATOR = "__"
_VALID_PREFIX = re.compile(r"(?!(?i:kgdb)|.*__)[^\W\d_][\w.-]*(?<!_)")


def split_iri(iri: str) -> tuple[str, str]:
    """Split an IRI after its last `#`, `/` or `:` into namespace and local name."""
    end = max(map(iri.rfind, "#/:")) + 1
    return iri[:end], iri[end:]


class PrefixMap:
    """A one-to-one map of prefixes and namespaces.

    Args:
        declared: Maps from prefix to namespace. Earlier bindings take precedence, so the names in a
            database never change.
    """

    def __init__(self, *declared: Mapping[str, str]) -> None:
        self.namespaces: dict[str, str] = {}
        self._prefixes: dict[str, str] = {}
        for namespaces in (FIXED_PREFIXES, *declared):
            for prefix, namespace in sorted(namespaces.items()):
                self._bind(prefix, namespace)

    def bind_namespaces(self, iris: Iterable[str]) -> None:
        """Bind a well-known or numbered prefix to each unbound namespace of `iris`."""
        well_known = {namespace: prefix for prefix, namespace in WELL_KNOWN_PREFIXES.items()}
        numbered = (f"ns{number}" for number in count())
        for namespace in sorted({split_iri(iri)[0] for iri in iris}):
            self._bind(well_known.get(namespace, ""), namespace)
            while namespace not in self._prefixes:
                self._bind(next(numbered), namespace)

    def get_prefixed_name(self, iri: str) -> str:
        """Return the name of an IRI in a `Graph`, such as `foaf:knows`."""
        namespace, local_name = split_iri(iri)
        return (
            unquote(local_name)
            if namespace == NEO4J
            else f"{self._prefixes[namespace]}:{local_name}"
        )

    def get_stored_name(self, iri: str) -> str:
        """Return the name of an IRI in Neo4j, such as `foaf__knows`."""
        namespace, local_name = split_iri(iri)
        return f"{self._prefixes[namespace]}{SEPARATOR}{local_name}"

    def expand_name(self, name: str, separator: str = SEPARATOR) -> str:
        """Expand a prefixed name. A name without a bound prefix gets the namespace `NEO4J`."""
        prefix, has_separator, local_name = name.partition(separator)
        if has_separator and prefix in self.namespaces:
            # Nothing is escaped in the local name of an imported IRI.
            return self.namespaces[prefix] + re.sub(
                r'[\x00-\x20<>"{}|\\^`]', _escape_match, local_name
            )
        return NEO4J + quote(name, safe="")

    def _bind(self, prefix: str, namespace: str) -> None:
        """Bind `prefix` to `namespace`, unless either is bound or `prefix` is invalid."""
        is_unbound = prefix not in self.namespaces and namespace not in self._prefixes
        if is_unbound and _VALID_PREFIX.fullmatch(prefix):
            self.namespaces[prefix], self._prefixes[namespace] = namespace, prefix


def _escape_match(match: re.Match[str]) -> str:
    """Percent-encode the matched text."""
    return quote(match[0])

"""Convert quads to a `Graph`: triples, types, labels, attributes and axioms."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import polars as pl

from kgdb.errors import InputError
from kgdb.formats.rdf.namespaces import (
    OWL,
    RDF,
    RDF_REIFIES,
    RDF_TYPE,
    RDFS,
    SKOS,
    PrefixMap,
    split_iri,
)
from kgdb.formats.rdf.quads import IS_LINK, IS_TYPE_ASSERTION, QUAD_SCHEMA, is_blank
from kgdb.graph import Graph
from kgdb.graph.core import Axiom
from kgdb.sources.rdf_annotations import describe_annotations
from kgdb.sources.rdf_restrictions import derive_restriction_links, get_restricted_properties
from kgdb.utils import progress

# A quad in this context gives an entity type but no triple: its class is a Neo4j label, not a node.
LABEL_CONTEXT = "label"

_SUBJECT, _PREDICATE, _OBJECT = pl.col("subject"), pl.col("predicate"), pl.col("object")
_BUILT_IN_NAMESPACES = (RDF, RDFS, OWL)
# The properties of those vocabularies that state data, not schema.
_DATA_PROPERTIES = [RDF_TYPE, f"{RDF}value", f"{RDFS}subClassOf", f"{RDFS}seeAlso", f"{OWL}sameAs"]
# A resource of such a class, or with such a property, is structural although it has an IRI.
_STRUCTURE_CLASSES = [
    *(RDF + name for name in ("Statement", "List", "Seq", "Bag", "Alt")),
    *(OWL + name for name in ("Axiom", "Restriction", "Ontology", "AllDifferent")),
]
_STRUCTURE_PROPERTIES = [f"{RDF}first", f"{RDF}subject", RDF_REIFIES, f"{OWL}onProperty"]
_UNIVERSAL_CLASSES = [f"{RDFS}Resource", f"{OWL}Thing", f"{OWL}NamedIndividual"]
_INVERSE_OF = [f"{OWL}inverseOf", "http://schema.org/inverseOf", "https://schema.org/inverseOf"]
# In order of priority. A bare name matches that local name in any namespace.
_LABEL_PROPERTIES = [f"{RDFS}label", f"{SKOS}prefLabel", "label", "name", "title"]


def build_graph_from_quads(
    batches: Iterable[pl.DataFrame],
    prefixes: PrefixMap,
    *,
    name: str,
    origin: str,
    plumbing: bool,
    negatives: Iterable[pl.DataFrame] = (),
) -> Graph:
    """Build a `Graph` from quads. Named graphs are merged.

    Args:
        batches: Quad frames. They may have the columns `split`, and `relation`, which overrides the
            prefixed name of the predicate.
        prefixes: Names the relations. Prefixes are added for unbound namespaces.
        name: The graph's name.
        origin: The source that the graph records.
        plumbing: Whether to keep structural triples: those of blank nodes, lists, OWL axioms and
            reification.
        negatives: Frames of false quads.

    Raises:
        InputError: If no triples remain.
    """
    empty = pl.DataFrame(schema={**QUAD_SCHEMA, "split": pl.String, "relation": pl.String})
    quads = pl.concat([empty, *batches], how="diagonal")
    properties = quads["predicate"].unique().to_list()
    prefixes.bind_namespaces(properties)
    # Quads that name their relations are a user's own nodes, whose relationship types are kept.
    source_quads = quads.filter(pl.col("relation").is_null())
    restricted_properties = get_restricted_properties(source_quads)
    prefixes.bind_namespaces(restricted_properties)
    negative_quads = pl.concat([empty, *negatives], how="diagonal")
    negative_links = pl.concat(
        [negative_quads.filter(IS_LINK), derive_restriction_links(negative_quads)], how="diagonal"
    )
    negative_properties = negative_links["predicate"].unique().to_list()
    # Afterwards, since an import assigns prefixes without the negatives.
    prefixes.bind_namespaces(negative_properties)
    short_names = {
        iri: prefixes.get_prefixed_name(iri)
        for iri in {*properties, *restricted_properties, *negative_properties}
    }
    relation_name = pl.coalesce(
        "relation", _PREDICATE.replace_strict(short_names, return_dtype=pl.String)
    )
    links, literals = quads.filter(IS_LINK), quads.filter(~IS_LINK)
    asserted = links.filter(pl.col("context").ne_missing(LABEL_CONTEXT))
    triples = asserted if plumbing else asserted.filter(~_is_structural(links, properties))
    if not plumbing:
        negative_links = negative_links.filter(~_is_structural(links, negative_properties))
    summary = (
        f"{name} has {len(asserted) + len(literals):,} triples: {len(literals):,} with "
        f"literals, and {len(asserted) - len(triples):,} of blank nodes, lists, OWL axioms or "
        "reification"
    )
    restriction_links = derive_restriction_links(source_quads)
    if len(restriction_links):
        summary += f". Existential restrictions give {len(restriction_links):,} links"
    triples = pl.concat([triples, restriction_links], how="diagonal")
    annotation_summary = describe_annotations(quads)
    if triples.is_empty():
        remedy = (
            "Keep the latter with --plumbing" if len(asserted) else "Add links between resources"
        )
        raise InputError(
            f"{summary}. That leaves no facts to learn from. {annotation_summary or f'{remedy}.'}"
        )

    labels = dict(zip(*map(pl.Series.to_list, select_labels(literals)), strict=True))
    used_relations = (
        triples.select(_PREDICATE, relation=relation_name)
        .unique()
        .sort("relation", _PREDICATE)
        .rows()
    )
    columns = {"head": _SUBJECT, "relation": relation_name, "tail": _OBJECT}
    graph = Graph.from_frame(
        triples.select("split", **columns),
        negatives=negative_links.select("split", **columns) if len(negative_links) else None,
        name=name,
        origin=origin,
        entity_labels=labels,
        relation_labels={
            id: labels.get(iri) or split_iri(iri)[1] or iri for iri, id in used_relations
        },
    )
    progress.note(f"{summary}. {len(graph.triples):,} distinct facts are left to learn from.")
    if annotation_summary:
        progress.note(annotation_summary)
    types = links.filter(IS_TYPE_ASSERTION, ~is_blank("object"), ~_OBJECT.is_in(_UNIVERSAL_CLASSES))
    values = literals.filter(_OBJECT.str.strip_chars() != "")
    axioms = _extract_axioms(
        links, dict(used_relations), _find_class_relations(triples, restriction_links)
    )
    return (
        replace(graph, axioms=axioms, prefixes=dict(prefixes.namespaces))
        .with_types(types.select(entity=_SUBJECT, type=_OBJECT))
        .with_attributes(values.select(entity=_SUBJECT, name=relation_name, value=_OBJECT))
    )


def select_labels(literals: pl.DataFrame) -> pl.DataFrame:
    """Select one label per resource, in the columns `subject` and `name`.

    Within each label property, English is preferred, then no language, then any other.
    """
    ranks = {
        iri: _LABEL_PROPERTIES.index(key)
        for iri in literals["predicate"].unique()
        if (key := iri if iri in _LABEL_PROPERTIES else split_iri(iri)[1]) in _LABEL_PROPERTIES
    }
    form = pl.col("form")
    is_english = (form == "@en") | form.str.starts_with("@en-")
    language = pl.when(is_english).then(0).when(form.str.starts_with("@")).then(2).otherwise(1)
    rank = _PREDICATE.replace_strict(ranks).cast(pl.Int32) * 3 + language
    return (
        literals.filter(_PREDICATE.is_in(list(ranks)))
        .filter(_OBJECT.str.strip_chars() != "")
        .sort(rank, _OBJECT)
        .unique("subject", keep="first")
        .select(_SUBJECT, name=_OBJECT)
    )


def _is_structural(links: pl.DataFrame, properties: Iterable[str]) -> pl.Expr:
    """Return an expression for whether a row of `links` is RDF or OWL structure, not data.

    Such a row has a blank node, a built-in property or class, or a node of an OWL construct.
    """
    built_in = [
        iri
        for iri in properties
        if iri.startswith(_BUILT_IN_NAMESPACES) and iri not in _DATA_PROPERTIES
    ]
    structures = links.filter(
        _PREDICATE.is_in(_STRUCTURE_PROPERTIES)
        | (IS_TYPE_ASSERTION & _OBJECT.is_in(_STRUCTURE_CLASSES))
    )["subject"].implode()
    is_about_class = _PREDICATE.is_in([RDF_TYPE, f"{RDFS}subClassOf"])
    return pl.any_horizontal(
        is_blank("subject"),
        is_blank("object"),
        _PREDICATE.is_in(built_in),
        _SUBJECT.is_in(structures),
        _OBJECT.is_in(structures),
        f"{RDF}nil" == _OBJECT,
        is_about_class & pl.any_horizontal(map(_OBJECT.str.starts_with, _BUILT_IN_NAMESPACES)),
    )


def _find_class_relations(triples: pl.DataFrame, restriction_links: pl.DataFrame) -> set[str]:
    """Return the predicates of which at least half of the `triples` are `restriction_links`."""
    totals = dict(triples["predicate"].value_counts().iter_rows())
    counts = restriction_links["predicate"].value_counts().iter_rows()
    return {iri for iri, count in counts if 2 * count >= totals[iri]}


def _extract_axioms(
    links: pl.DataFrame, relations: Mapping[str, str], class_relations: set[str]
) -> list[Axiom]:
    """Return the axioms about `relations`, which maps IRIs to relation names.

    `class_relations` get no inverse or symmetry: that every nucleus is part of a cell does not
    imply that every cell has a nucleus.
    """

    def get_pairs(*predicates: str) -> list[tuple[str, str]]:
        """Return the (subject, object) pairs of the links with one of `predicates`."""
        return links.filter(_PREDICATE.is_in(predicates)).select(_SUBJECT, _OBJECT).rows()

    def get_instances(kind: str) -> pl.Series:
        """Return the subjects whose type is `owl:<kind>`."""
        return links.filter(IS_TYPE_ASSERTION, OWL + kind == _OBJECT)["subject"]

    equivalent = get_pairs(f"{OWL}equivalentProperty")
    parents = defaultdict(set)
    for child, parent in [*get_pairs(f"{RDFS}subPropertyOf"), *equivalent]:
        parents[child].add(parent)
    for parent, child in equivalent:
        parents[child].add(parent)
    axioms = [
        *(Axiom("symmetric" if a == b else "inverse", a, b) for a, b in get_pairs(*_INVERSE_OF)),
        *(Axiom("symmetric", iri, iri) for iri in get_instances("SymmetricProperty")),
        *(Axiom("transitive", iri, iri) for iri in get_instances("TransitiveProperty")),
        # A chain may pass through properties that have no triples.
        *(Axiom("subproperty", a, b) for a in relations for b in _find_ancestors(a, parents)),
    ]
    return sorted(
        {
            Axiom(kind, relations[a], relations[b])
            for kind, a, b in axioms
            if a in relations and b in relations
            if kind not in ("inverse", "symmetric") or class_relations.isdisjoint((a, b))
        }
    )


def _find_ancestors(start: str, parents: Mapping[str, set[str]]) -> set[str]:
    """Return the IRIs that are reachable from `start` through `parents`, without `start`."""
    reached, frontier = {start}, {start}
    while frontier:
        frontier = {parent for iri in frontier for parent in parents.get(iri, ())} - reached
        reached |= frontier
    return reached - {start}

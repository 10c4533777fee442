"""Restore the RDF, RDFS and OWL IRIs of names that neosemantics or rdflib-neo4j stored.

The modes IGNORE and MAP store only local names, and n10s.onto.import defines other names.
"""

from collections.abc import Iterable

import polars as pl

from kgdb.db.connection import Row
from kgdb.formats.rdf.namespaces import NEO4J, OWL, RDF, RDF_TYPE, RDFS, SKOS, XSD
from kgdb.formats.rdf.quads import IS_LINK, IS_TYPE_ASSERTION

# Local names that other vocabularies are unlikely to use.
_PROPERTIES = {
    RDFS: "label subClassOf subPropertyOf isDefinedBy",
    SKOS: "prefLabel",
    OWL: "inverseOf equivalentClass equivalentProperty disjointWith propertyDisjointWith "
    "disjointUnionOf unionOf intersectionOf complementOf datatypeComplementOf oneOf onProperty "
    "onProperties onClass onDataRange onDatatype allValuesFrom someValuesFrom withRestrictions "
    "propertyChainAxiom differentFrom distinctMembers annotatedSource annotatedProperty "
    "annotatedTarget sourceIndividual assertionProperty targetIndividual versionIRI",
}
_PROPERTY_CLASSES = (
    "ObjectProperty DatatypeProperty AnnotationProperty FunctionalProperty "
    "InverseFunctionalProperty SymmetricProperty AsymmetricProperty TransitiveProperty "
    "ReflexiveProperty IrreflexiveProperty"
)
_CLASSES = f"{_PROPERTY_CLASSES} Restriction Ontology NamedIndividual AllDifferent"
# For n10s.onto.import: the key in `_GraphConfig`, its default value, and the IRI.
_CONFIGURABLE_TYPES = [
    ("_subClassOfRel", "SCO", f"{RDFS}subClassOf"),
    ("_subPropertyOfRel", "SPO", f"{RDFS}subPropertyOf"),
    ("_domainRel", "DOMAIN", f"{RDFS}domain"),
    ("_rangeRel", "RANGE", f"{RDFS}range"),
]
_FIXED_NAMES = {
    "EQC": f"{OWL}equivalentClass",
    # Each links a class directly to the target of a restriction.
    "SCO_RESTRICTION": f"{OWL}someValuesFrom",
    "EQC_RESTRICTION": f"{OWL}someValuesFrom",
}
_SUBJECT, _PREDICATE, _OBJECT = pl.col("subject"), pl.col("predicate"), pl.col("object")


def restore_vocabulary(quads: pl.DataFrame, config: Row) -> pl.DataFrame:
    """Replace stored schema names with their IRIs in predicates and classes.

    Args:
        quads: A quad frame with the stored name of each predicate in the column `relation`.
        config: The properties of the `_GraphConfig` node, or empty if there is none.
    """
    namespaces = {NEO4J, config.get("_baseSchemaNamespace", NEO4J)}

    def expand_names(names: Iterable[str]) -> list[str]:
        """Return the IRIs of `names`, also in the upper case of `applyNeo4jNaming`."""
        variants = {variant for name in names for variant in (name, name.upper())}
        return [namespace + variant for namespace in namespaces for variant in variants]

    iris = {
        **{name: ns + name for ns, names in _PROPERTIES.items() for name in names.split()},
        **{name: OWL + name for name in _CLASSES.split()},
        **_FIXED_NAMES,
    }
    # Names that data uses too, such as the `domain` of a website.
    ambiguous = {"domain": f"{RDFS}domain", "range": f"{RDFS}range"}
    class_labels = ["Class", config.get("_classLabel", "Class")]
    property_labels = [
        *("Property", *_PROPERTY_CLASSES.split()),
        config.get("_objectPropertyLabel", "Relationship"),
        config.get("_dataTypePropertyLabel", "Property"),
    ]
    for key, default, iri in _CONFIGURABLE_TYPES:
        name = config.get(key, default)
        # `applyNeo4jNaming` turns the data's `domain` into DOMAIN too.
        if not (config.get("_applyNeo4jNaming") and name.lower() in ambiguous):
            iris[name] = iri

    def has_predicate(*names: str) -> pl.Expr:
        """Return an expression for whether a quad's predicate is one of `names`."""
        return _PREDICATE.is_in(expand_names(names))

    def is_subject_of(condition: pl.Expr) -> pl.Expr:
        """Return an expression for whether a quad's subject has a quad that meets `condition`."""
        return _SUBJECT.is_in(quads.filter(condition)["subject"].implode())

    def has_label(labels: list[str]) -> pl.Expr:
        """Return an expression for whether a quad asserts one of `labels` as a type."""
        return IS_TYPE_ASSERTION & _OBJECT.is_in(expand_names(labels))

    # An ontology's properties are declared, or are used as relationship types or property keys.
    local_names = quads["relation"].drop_nulls().unique().str.to_uppercase().implode()
    classes = quads.filter(has_label(class_labels))["subject"].implode()
    property_axioms = ["subPropertyOf", "inverseOf", config.get("_subPropertyOfRel", "SPO")]
    is_about_property = pl.any_horizontal(
        is_subject_of(has_label(property_labels) | has_predicate(*property_axioms)),
        is_subject_of(has_predicate("domain")) & is_subject_of(has_predicate("range")),
        _SUBJECT.str.extract(r"([^#/:]*)$").str.to_uppercase().is_in(local_names),
        pl.any_horizontal(map(_OBJECT.str.starts_with, (RDF, RDFS, OWL, XSD))),
        _OBJECT.is_in(classes) & ~is_subject_of(IS_TYPE_ASSERTION),
    )
    rules = [(name, iri, is_about_property) for name, iri in ambiguous.items()]
    # A list cell or a reified statement has all the properties of its kind.
    for names in (["first", "rest"], ["subject", "predicate", "object"]):
        has_all = pl.all_horizontal(is_subject_of(has_predicate(name)) for name in names)
        rules += [(name, RDF + name, has_all) for name in names]
    if config.get("_handleRDFTypes"):
        rules.append(("type", RDF_TYPE, IS_LINK))

    replacements = {key: iri for name, iri in iris.items() for key in expand_names([name])}
    predicate = _PREDICATE.replace(replacements)
    for name, iri, condition in rules:
        predicate = pl.when(has_predicate(name) & condition).then(pl.lit(iri)).otherwise(predicate)
    # n10s.onto.import stores the class owl:SymmetricProperty as the value "Symmetric".
    characteristics = quads.filter(has_predicate("propCharacteristics")).with_columns(
        predicate=pl.lit(RDF_TYPE), object=OWL + _OBJECT + "Property", form=pl.lit(None, pl.String)
    )
    restored = quads.with_columns(
        predicate=predicate,
        object=pl.when(IS_TYPE_ASSERTION).then(_OBJECT.replace(replacements)).otherwise(_OBJECT),
    )
    return pl.concat([restored, characteristics])

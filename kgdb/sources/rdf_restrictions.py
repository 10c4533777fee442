"""Derive links between classes from OWL's existential restrictions."""

import polars as pl

from kgdb.formats.rdf.namespaces import BLANK_PREFIX, OWL, RDF, RDFS, XSD
from kgdb.formats.rdf.quads import IS_LINK, IS_TYPE_ASSERTION, is_blank

_SUBJECT, _PREDICATE, _OBJECT = pl.col("subject"), pl.col("predicate"), pl.col("object")
_CLASS, _EXPRESSION = pl.col("class"), pl.col("expression")


def get_restricted_properties(quads: pl.DataFrame) -> list[str]:
    """Return the IRIs of the properties that any restriction in `quads` is about."""
    rows = quads.filter(IS_LINK, ~is_blank("object"), predicate=f"{OWL}onProperty")
    return rows["object"].unique().to_list()


def derive_restriction_links(quads: pl.DataFrame) -> pl.DataFrame:
    """Return the link (C, p, D) wherever `quads` state that every C has a p that is a D.

    The restriction is a superclass or an equivalent class of C, or a member of an intersection
    that is. It has `owl:someValuesFrom`, `owl:hasValue`, or a qualified cardinality of at least 1.
    Unions, complements and universal restrictions imply no link.

    Args:
        quads: A quad frame with the column `split`.

    Returns:
        The columns subject, predicate, object and split. None is a blank node.
    """
    links = quads.filter(IS_LINK)

    def get_pairs(key: str, value: str, *predicates: str) -> pl.DataFrame:
        """Return the subjects and objects of the `predicates`, as the columns `key` and `value`."""
        rows = links.filter(_PREDICATE.is_in(predicates))
        return rows.select(_SUBJECT.alias(key), _OBJECT.alias(value)).unique()

    properties = get_pairs("expression", "predicate", f"{OWL}onProperty")
    if properties.is_empty():
        return quads.select("subject", "predicate", "object", "split").clear()
    required = quads.filter(
        _PREDICATE.is_in([f"{OWL}minQualifiedCardinality", f"{OWL}qualifiedCardinality"]),
        _OBJECT.cast(pl.Int64, strict=False) >= 1,
    )["subject"].implode()
    fillers = pl.concat(
        [
            get_pairs("expression", "object", f"{OWL}someValuesFrom", f"{OWL}hasValue"),
            get_pairs("expression", "object", f"{OWL}onClass").filter(_EXPRESSION.is_in(required)),
        ]
    )
    datatypes = links.filter(
        IS_TYPE_ASSERTION, _OBJECT.is_in([f"{RDFS}Datatype", f"{OWL}DatatypeProperty"])
    )["subject"].implode()
    is_excluded = pl.any_horizontal(
        pl.col("subject", "predicate", "object").str.starts_with(BLANK_PREFIX),
        pl.col("predicate", "object").is_in(datatypes),
        *map(_OBJECT.str.starts_with, (RDF, RDFS, OWL, XSD)),
    )
    return (
        _find_superclass_expressions(links)
        .join(properties, "expression")
        .join(fillers, "expression")
        .select(_CLASS.alias("subject"), _PREDICATE, _OBJECT, "split")
        .remove(is_excluded)
        .unique()
    )


def _find_superclass_expressions(links: pl.DataFrame) -> pl.DataFrame:
    """Return rows of class, expression and split: the expressions that a class's own axioms imply.

    The result includes the members of intersections, and the cells of their lists.
    """
    is_equivalence = f"{OWL}equivalentClass" == _PREDICATE
    is_intersection = f"{OWL}intersectionOf" == _PREDICATE
    axioms = links.filter(is_equivalence | is_intersection | (f"{RDFS}subClassOf" == _PREDICATE))
    reached = frontier = pl.concat(
        rows.select(pl.col(named).alias("class"), "split", expression=other)
        for rows, named, other in (
            (axioms, "subject", "object"),
            (axioms.filter(is_equivalence), "object", "subject"),
        )
    ).remove(is_blank("class"))
    # Only anonymous intersections are expanded, so that a class does not inherit links.
    members = links.filter(
        (is_intersection & is_blank("subject")) | _PREDICATE.is_in([f"{RDF}first", f"{RDF}rest"])
    ).select(expression=_SUBJECT, member=_OBJECT)
    while len(frontier):
        frontier = (
            frontier.join(members, "expression")
            .select("class", "split", expression="member")
            .unique()
            .join(reached, reached.columns, "anti", nulls_equal=True)
        )
        reached = pl.concat([reached, frontier])
    return reached

"""Account for the annotations of RDF 1.2 and RDF-star, whose triple terms the parser reified."""

import polars as pl

from kgdb.formats.rdf.namespaces import RDF, RDF_REIFIES

_COMPONENTS = ("subject", "predicate", "object")


def describe_annotations(quads: pl.DataFrame) -> str:
    """Return a note on the annotated triples of `quads`, or "" if there are none."""
    is_reification = pl.col("predicate") == RDF_REIFIES
    reifications = quads.filter(is_reification)
    if reifications.is_empty():
        return ""
    reifiers = reifications["subject"].implode()
    annotations = quads.filter(
        ~is_reification, pl.any_horizontal(pl.col("subject", "object").is_in(reifiers))
    )
    quoted = reifications.select(statement="object").unique()
    for component in _COMPONENTS:
        values = quads.filter(predicate=RDF + component)
        quoted = quoted.join(
            values.select(pl.col("object").alias(component), statement="subject"), "statement"
        )
    quoted = quoted.select(_COMPONENTS).unique()
    note = (
        f"{len(annotations):,} annotations describe {len(quoted):,} quoted triples. They are "
        "imported as reification (rdf:Statement), which is learned from only with --plumbing."
    )
    if unasserted_count := len(quoted.join(quads, _COMPONENTS, "anti")):
        note += (
            f" {unasserted_count:,} of the quoted triples are not asserted, so they are not facts. "
            "To assert one, write `s p o .` too, or annotate it as `s p o {| ... |} .`."
        )
    return note

"""The schema of quad frames, filters on them, and their construction from N-Quads."""

import polars as pl

from kgdb.formats.rdf.namespaces import BLANK_PREFIX, RDF_TYPE, XSD

# A literal's `object` is its lexical form, and its `form` is "" for plain text, "@" and a language,
# or a datatype. `form` is null where the object is a resource, and `context` in the default graph.
QUAD_SCHEMA = pl.Schema(
    dict.fromkeys(["subject", "predicate", "object", "form", "context"], pl.String())
)

IS_LINK = pl.col("form").is_null()
IS_TYPE_ASSERTION = IS_LINK & (pl.col("predicate") == RDF_TYPE)

# The escape sequences that the serializer writes.
_ESCAPES = {
    **{f"\\u{code:04X}": chr(code) for code in (*range(0x20), 0x7F, 0xFFFE, 0xFFFF)},
    **{f"\\{letter}": value for letter, value in zip('btnfr"\\', '\b\t\n\f\r"\\', strict=True)},
}


def is_blank(column: str) -> pl.Expr:
    """Return an expression for whether `column` holds a blank node id."""
    has_blank_prefix = pl.col(column).str.starts_with(BLANK_PREFIX)
    return has_blank_prefix & IS_LINK if column == "object" else has_blank_prefix


def parse_canonical_lines(lines: pl.Series) -> pl.DataFrame:
    """Build a quad frame from valid N-Quads lines whose terms are separated by one space."""
    rest, tail, term = pl.col("rest"), pl.col("tail"), pl.col("term")
    is_literal = rest.str.starts_with('"')
    text = rest.str.strip_suffix(tail).str.strip_prefix('"').str.strip_suffix('"')
    form = term.str.strip_chars("^<>")

    def split_fields(column: pl.Expr, *names: str) -> pl.Expr:
        """Split `column` at spaces into the columns `names`. The last holds the remainder."""
        split = column.str.splitn(" ", len(names))
        return split.struct.rename_fields(names).struct.unnest()

    return (
        lines.to_frame("line")
        .lazy()
        .select(split_fields(pl.col("line").str.strip_suffix(" ."), "subject", "predicate", "rest"))
        # No term after a literal contains a quotation mark.
        .with_columns(tail=rest.str.split('"').list.last())
        .with_columns(split_fields(tail, "term", "context"))
        .select(
            pl.col("subject", "predicate").str.strip_chars("<>"),
            object=pl.when(is_literal).then(text.str.replace_many(_ESCAPES)).otherwise(form),
            form=pl.when(is_literal).then(form.replace(f"{XSD}string", "")),
            context=pl.col("context").str.strip_chars("<>"),
        )
        .collect()
    )


def split_lines(block: bytes) -> pl.Series:
    """Split `block` into lines without terminators. Invalid UTF-8 becomes U+FFFD."""
    # The added line stops polars from reading the first bytes as a compression magic number.
    text = b"\n" + (block if block.isascii() else block.decode(errors="replace").encode())
    return pl.read_lines(text).to_series()[1:]

"""The columns of a triple table: recognized names, allowed values and role detection.

Row validation converts every table to the one schema that triple readers return.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from kgdb.formats.tabular.bad_rows import InvalidRowHandler, drop_invalid_rows
from kgdb.graph.core import TRIPLE_COLUMNS

# The recognized column names of each role, in order of precedence.
TRIPLE_COLUMN_NAMES = {
    "head": ("head", "subject", "source", "from", "src", "start", "entity1", "node1", "h", "s"),
    "relation": (
        "relation",
        "predicate",
        "relationship",
        "rel",
        "property",
        "edge",
        "type",
        "label",
        "interaction",
        "r",
        "p",
    ),
    "tail": ("tail", "object", "target", "to", "dst", "end", "entity2", "node2", "t", "o"),
}
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
    "testing": "test",
}
TRUTH_VALUES = dict.fromkeys(("1", "+1", "1.0", "true", "yes"), True)
TRUTH_VALUES |= dict.fromkeys(("0", "-1", "0.0", "-1.0", "false", "no"), False)
# A column that is known to hold truth may also have these, which elsewhere are names.
TRUTH_SPELLINGS = TRUTH_VALUES | dict.fromkeys(("t", "y", "positive"), True)
TRUTH_SPELLINGS |= dict.fromkeys(("f", "n", "negative"), False)
VERDICT_COLUMN = "verdict"
VERDICT_VALUES = TRUTH_VALUES | dict.fromkeys(("y", "accept", "accepted"), True)
VERDICT_VALUES |= dict.fromkeys(("n", "reject", "rejected"), False)
VERDICT_PROBLEM = (
    "the verdict column must be blank, or hold yes or no (or y/n, true/false, 1/0, accept/reject). "
    "Correct the row."
)
OPTIONAL_COLUMN_NAMES = {
    "split": ("split",),
    "true": ("true", "truth", "label", "istrue", "groundtruth"),
}
OPTIONAL_VALUES: dict[str, Mapping[str, object]] = {"split": SPLIT_NAMES, "true": TRUTH_SPELLINGS}
TRIPLE_HEADER_HINT = f"Name the columns {', '.join(TRIPLE_COLUMNS)}, in any order."
# The number of leading lines from which a table's layout is detected.
SAMPLE_LINES = 200
# The column names that polars and pandas generate for a frame without names.
DEFAULT_COLUMN_NAME_PATTERN = re.compile(r"(column_)?\d")
# The same for R, Spark and spreadsheets too.
GENERATED_NAME_PATTERN = re.compile(r"(column[_ ]?|col|field|_c|[VX]|)(\d{1,3})", re.IGNORECASE)
# Every column that kgdb writes in a table of links.
LINK_COLUMNS = {*TRIPLE_COLUMNS, *(f"{role}_label" for role in TRIPLE_COLUMNS)}
LINK_COLUMNS |= {"query", "score", "probability", "rank", "known", "suspicion", "caveat"}


def has_link_columns(header: Sequence[str]) -> bool:
    """Whether `header` is that of a links table from kgdb, perhaps with columns added since."""
    names = {name.strip().casefold() for name in header}
    return names.issuperset(TRIPLE_COLUMNS) and (
        "suspicion" in names or VERDICT_COLUMN in names or {"score", "probability"} <= names
    )


def is_link_header(header: Sequence[str]) -> bool:
    """Whether `header` is that of a links table from kgdb, with no column added."""
    return has_link_columns(header) and LINK_COLUMNS.issuperset(header)


def find_triple_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the column index of each of "head", "relation" and "tail" that `header` names.

    The result does not depend on the order of the columns.
    """
    indices_by_name = {
        normalize_column_name(column_name): index
        for index, column_name in reversed(list(enumerate(header)))
    }

    def find_column(name: str, role: str) -> int | None:
        """Return the index of `name`, or else of a form such as "Head ID" or "relation_type"."""
        suffixes = ("", "id", "nodeid", "entity", "node", "name", *["type"] * (role == "relation"))
        forms = [name + suffix for suffix in (suffixes if len(name) > 1 else suffixes[:1])]
        return next((indices_by_name[form] for form in forms if form in indices_by_name), None)

    found = {
        role: {name: index for name in names if (index := find_column(name, role)) is not None}
        for role, names in TRIPLE_COLUMN_NAMES.items()
    }
    indices = {role: next(iter(columns.values())) for role, columns in found.items() if columns}
    # Beside from and to, a column source is provenance. Beside subject, so is relation in KGX.
    for head, tail in zip(TRIPLE_COLUMN_NAMES["head"], TRIPLE_COLUMN_NAMES["tail"], strict=True):
        if head in found["head"] and tail in found["tail"]:
            indices |= {"head": found["head"][head], "tail": found["tail"][tail]}
            if head == "subject" and "predicate" in found["relation"]:
                indices["relation"] = found["relation"]["predicate"]
            break
    return indices


def has_default_names(header: Sequence[str]) -> bool:
    """Return whether a tool generated the names of `header`, such as 0, 1, 2 or V1, V2, V3."""
    matches = [
        match for name in header if (match := GENERATED_NAME_PATTERN.fullmatch(name.strip()))
    ]
    if len(matches) < max(len(header), 2) or len({match[1] for match in matches}) > 1:
        return False
    first = int(matches[0][2])
    numbers = [int(match[2]) for match in matches]
    return first <= bool(matches[0][1]) and numbers == list(range(first, first + len(numbers)))


def find_optional_columns(
    header: Sequence[str], first_rows: Sequence[Sequence[object]], assigned: dict[str, int]
) -> dict[str, int]:
    """Return the column indices of the optional roles "split" and "true" that `header` names.

    Args:
        header: The column names.
        first_rows: The leading data rows. A column such as "label" has the role "true" only if most
            of its values in these rows are in `TRUTH_VALUES`.
        assigned: The column indices that already have a role.
    """

    def has_truth_values(index: int) -> bool:
        """Return whether most nonblank cells of the column `index` are in `TRUTH_VALUES`."""
        cells = (row[index] for row in first_rows if index < len(row))
        values = [text for cell in cells if cell is not None and (text := str(cell).strip())]
        return 2 * sum(value.lower() in TRUTH_VALUES for value in values) > len(values)

    return {
        role: index
        for index, column_name in enumerate(header)
        for role, names in OPTIONAL_COLUMN_NAMES.items()
        if index not in assigned.values()
        and normalize_column_name(column_name) in names
        and (
            normalize_column_name(column_name) in ("split", "true", "truth")
            or has_truth_values(index)
        )
    }


def normalize_column_name(column_name: str) -> str:
    """Casefold `column_name` and remove all but its letters and digits."""
    return re.sub(r"[\W_]", "", column_name.casefold())


TRIPLE_SCHEMA = pl.Schema(
    {**dict.fromkeys((*TRIPLE_COLUMNS, "split"), pl.String), "true": pl.Boolean}
)
OPTIONAL_DEFAULTS = {"split": "train", "true": True}


def build_triple_frame(
    rows: pl.DataFrame, on_invalid_rows: InvalidRowHandler, *, keep_other_columns: bool = False
) -> pl.DataFrame:
    """Validate `rows`, and convert them to `TRIPLE_SCHEMA`.

    Args:
        rows: The string columns `head`, `relation` and `tail`, and optionally `split` and `true`.
        on_invalid_rows: Receives the rows with an empty name or an unknown split or truth value.
        keep_other_columns: Whether to return the other columns of `rows` too.
    """
    rows = check_nonempty_cells(rows, TRIPLE_COLUMNS, on_invalid_rows)
    for role, value_mapping in OPTIONAL_VALUES.items():
        if role not in rows.columns:
            rows = rows.with_columns(pl.lit(OPTIONAL_DEFAULTS[role]).alias(role))
            continue
        value = pl.col(role).fill_null("").str.strip_chars().str.to_lowercase()
        rows = drop_invalid_rows(
            rows,
            ~value.is_in(list(value_mapping)),
            f"the {'truth' if role == 'true' else role} column must hold one of "
            f"{', '.join(value_mapping)}. Correct the row.",
            on_invalid_rows,
        )
        rows = rows.with_columns(
            value.replace_strict(value_mapping, return_dtype=TRIPLE_SCHEMA[role])
        )
    return rows if keep_other_columns else rows.select(TRIPLE_SCHEMA.names())


def is_blank(column_name: str) -> pl.Expr:
    """Return whether each string of the column `column_name` is null or only whitespace."""
    return (pl.col(column_name).str.strip_chars_start().str.len_bytes() == 0).fill_null(True)


def check_nonempty_cells(
    rows: pl.DataFrame, roles: Iterable[str], on_invalid_rows: InvalidRowHandler
) -> pl.DataFrame:
    """Pass the `rows` with a blank in one of `roles` to `on_invalid_rows`; return the others."""
    for role in roles:
        problem = f"the {role} is empty. Fill it in or remove the row."
        rows = drop_invalid_rows(rows, is_blank(role), problem, on_invalid_rows)
    return rows


def assign_split(
    triples: pl.DataFrame, split: str | None, is_positive: bool = True
) -> pl.DataFrame:
    """Apply the split and the truth value of a whole file to its triples.

    Args:
        triples: A frame with the columns of `TRIPLE_SCHEMA`.
        split: Replaces the split "train". None leaves the splits unchanged.
        is_positive: If False, every triple is marked as false.
    """
    # A row that its `split` column assigns to valid or test keeps that split.
    return triples.with_columns(
        pl.col("split").replace("train", split or "train"), pl.col("true") & is_positive
    )

"""Assign blank node ids that are unique to a file and stable across reads."""

import hashlib
from functools import cached_property
from pathlib import Path

import polars as pl

from kgdb.formats.rdf.namespaces import BLANK_PREFIX
from kgdb.formats.rdf.quads import is_blank
from kgdb.utils.paths import compute_sha256

BLANK_NODE_COLUMNS = ("subject", "object", "context")
# The parser gives a random 128-bit label to a node that the file leaves without one.
_RANDOM_LABEL = rf"^{BLANK_PREFIX}[0-9a-f]{{20,32}}$"
# The prefix of each blank node id, which identifies one version of one file.
SCOPE_PATTERN = rf"^{BLANK_PREFIX}b[0-9a-f]{{16}}"


class BlankNodeIdMapper:
    """Replace the parser's blank node labels with file-scoped ids.

    Args:
        path: The file, whose contents are hashed into the scope.
        location: The file's IRI or display name, which is hashed too.
        has_labels: Whether the syntax labels every blank node. Otherwise the parser's random labels
            are replaced with sequence numbers.
    """

    def __init__(self, path: Path, location: str, *, has_labels: bool) -> None:
        self._path, self._location, self._has_labels = path, location, has_labels
        self._indices_by_label: dict[str, int] = {}
        self.is_used = False

    @cached_property
    def scope(self) -> str:
        """The id prefix of this version of the file."""
        # In a file that was edited, a label or a position may denote another node.
        identity = f"{self._location} {compute_sha256(self._path)}".encode(errors="replace")
        return f"{BLANK_PREFIX}b{hashlib.sha256(identity).hexdigest()[:16]}"

    def assign_ids(self, quads: pl.DataFrame) -> pl.DataFrame:
        """Return `quads` with each blank node label replaced by its id."""
        occurrences = pl.concat(
            quads.filter(is_blank(column))[column] for column in BLANK_NODE_COLUMNS
        )
        if occurrences.is_empty():
            return quads
        self.is_used = True
        labels = occurrences.unique(maintain_order=True)
        ids = labels.str.replace(BLANK_PREFIX, f"{self.scope}_", literal=True)
        if not self._has_labels:
            random_rows = labels.str.contains(_RANDOM_LABEL).arg_true()
            indices = [
                self._indices_by_label.setdefault(label, len(self._indices_by_label))
                for label in labels[random_rows]
            ]
            ids = ids.scatter(random_rows, [f"{self.scope}-{index}" for index in indices])
        return quads.with_columns(
            pl.when(is_blank(column)).then(pl.col(column).replace(labels, ids)).otherwise(column)
            for column in BLANK_NODE_COLUMNS
        )

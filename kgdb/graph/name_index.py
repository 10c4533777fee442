"""Resolution of user-supplied entity and relation names to indices."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray
from rapidfuzz import fuzz, process

from kgdb.errors import InputError, format_suggestions

MAX_LISTED_MATCHES = 10
MAX_FUZZY_CANDIDATES = 30
# Replaces the start of an id, as when a printed table truncates an IRI.
TRUNCATION_MARKER = "..."
# Captures the key 42 of an id such as Person:42. A prefix that contains a colon is in backticks.
PREFIXED_ID_PATTERN = re.compile(r"(?:(?:`[^`]*`)+|[^:`]+):(?!//)(.+)", re.DOTALL)


class NameIndex:
    """A lookup from the string ids of entities or relations, and their aliases, to indices.

    An alias is a label, or the key of a prefixed id.

    Args:
        kind: The noun for error messages, such as "entity" or "relation".
        ids: The string ids, in index order.
        labels: Display labels by id. Ids may lack one.
    """

    def __init__(self, kind: str, ids: Sequence[str], labels: Mapping[str, str]) -> None:
        self.kind = kind
        self.ids = ids
        self.labels = labels

    def __contains__(self, id: str) -> bool:
        return id in self._index_by_id

    def resolve_name(self, name: str) -> int:
        """Return the index of the one id that `name` matches, as defined by `find_matches`.

        Raises:
            InputError: If no id or several ids match. The message suggests alternatives.
        """
        name = str(name)
        matches = self.find_matches(name)
        if not matches:
            raise InputError(f"The graph has no {self.kind} {name!r}.{self._suggest_names(name)}")
        if len(matches) > 1:
            listing = ", ".join(
                self._format_match(self.ids[index], name) for index in matches[:MAX_LISTED_MATCHES]
            )
            ellipsis = ", ..." if len(matches) > MAX_LISTED_MATCHES else ""
            raise InputError(
                f"The {self.kind} name {name!r} fits {len(matches):,} ids: {listing}{ellipsis}. "
                "Give one of them instead."
            )
        return matches[0]

    def find_matches(self, name: str) -> list[int]:
        """Return the sorted indices that `name` matches under the first rule that has a match.

        The rules are: exact id, exact alias, id or alias ignoring case and Unicode form, and id
        suffix if `name` starts with `TRUNCATION_MARKER`.
        """
        if (index := self._index_by_id.get(name)) is not None:
            return [index]
        indices = self._indices_by_alias.get(name) or self._indices_by_normalized_name.get(
            _normalize_name(name), []
        )
        if not indices and name.startswith(TRUNCATION_MARKER):
            suffix = name.removeprefix(TRUNCATION_MARKER)
            indices = [i for i, id in enumerate(self.ids) if id.endswith(suffix)]
        return sorted(set(indices))

    def resolve_names(self, names: Iterable[str]) -> NDArray[np.int64]:
        """Apply `resolve_name` to each name.

        Raises:
            InputError: If `names` is a single string, or a name is unknown or ambiguous.
        """
        if isinstance(names, str):
            raise InputError(f"Expected a list of {self.kind} names: write [{names!r}].")
        return np.fromiter(map(self.resolve_name, names), np.int64)

    def get_indices(self, ids: Iterable[str]) -> NDArray[np.int64]:
        """Return the indices of exact `ids`, skipping unknown ones.

        Raises:
            InputError: If `ids` is a single string or is not iterable.
        """
        if isinstance(ids, str) or not isinstance(ids, Iterable):
            raise InputError(f"Expected a list of ids, not {ids!r}.")
        return np.array([self._index_by_id[id] for id in ids if id in self._index_by_id], np.int64)

    @cached_property
    def id_series(self) -> pl.Series:
        """`ids` as a string series, for vectorized lookup by index."""
        return pl.Series(self.ids, dtype=pl.String)

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {id: index for index, id in enumerate(self.ids)}

    @cached_property
    def _indices_by_alias(self) -> dict[str, list[int]]:
        return _group_indices_by_name(self._iter_aliases())

    @cached_property
    def _indices_by_normalized_name(self) -> dict[str, list[int]]:
        """The indices that each id or alias matches after `_normalize_name`."""
        entries = chain(enumerate(self.ids), self._iter_aliases())
        return _group_indices_by_name((index, _normalize_name(name)) for index, name in entries)

    def _iter_aliases(self) -> Iterator[tuple[int, str]]:
        """Yield (index, alias) for each label, and for each prefixed id without its prefix."""
        for index, id in enumerate(self.ids):
            if id in self.labels:
                yield index, self.labels[id]
            if match := PREFIXED_ID_PATTERN.fullmatch(id):
                yield index, match[1]

    def _format_match(self, id: str, requested_name: str) -> str:
        """Quote `id`, and add its label if that differs from `id` and `requested_name`."""
        label = self.labels.get(id, requested_name)
        if _normalize_name(label) in (_normalize_name(requested_name), _normalize_name(id)):
            return repr(id)
        return f"{id!r} ({label})"

    def _suggest_names(self, name: str) -> str:
        """Return a hint for an unknown `name`: close matches, names containing it, or examples."""
        # rapidfuzz prefilters the names, since difflib would take minutes on a million of them.
        all_names = [*self.ids, *self._indices_by_alias]
        nearest = process.extract(
            name, all_names, scorer=fuzz.ratio, processor=str.casefold, limit=MAX_FUZZY_CANDIDATES
        )
        if suggestion := format_suggestions(name, [candidate for candidate, _, _ in nearest]):
            return suggestion
        substring = name.casefold()
        if containing := [other for other in all_names if substring in other.casefold()]:
            return f" Names that contain it: {_format_examples(sorted(containing, key=len))}."
        return f" Its names look like {_format_examples(self.ids)}."


def _normalize_name(name: str) -> str:
    """Remove differences in Unicode form, surrounding whitespace and case."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _format_examples(names: Sequence[str]) -> str:
    """Quote the first three `names`, and join them with commas."""
    return ", ".join(map(repr, names[:3]))


def _group_indices_by_name(entries: Iterable[tuple[int, str]]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, name in entries:
        indices[name].append(index)
    return indices

"""The options that select a subgraph of a live graph, and their validation."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

from kgdb.errors import InputError, format_suggestions

# A name, comma-separated names, or a list of either.
type NameList = str | Iterable[str]
# Strings such as "Person.id", "Seat.row,number" and "id", or a mapping from label to properties.
type KeySpecification = NameList | Mapping[str, NameList]
MAX_LISTED_NAMES = 20


class NodeKey(NamedTuple):
    """The properties that identify a node. Saved models and Cypher queries use the field names."""

    # None matches every node, labelled or not.
    label: str | None
    properties: list[str]
    # Whether the user specified the key, so that no constraint guarantees uniqueness.
    is_stated: bool = False
    # Whether the entity id is the key value alone, without the label prefix.
    is_bare: bool = False


@dataclass(frozen=True, kw_only=True)
class LiveGraphSelection:
    """The subgraph of a live graph to read. It is falsy if no option is set.

    Attributes:
        live: Read the live graph even if the database also stores imported graphs.
        labels: Both ends of a relationship must have one of these labels.
        relationships: The relationship types to read.
        query: Cypher that returns `head`, `relation` and `tail`. Excludes `labels` and
            `relationships`.
        keys: The properties that identify nodes. They take precedence over constraints.
        display_name: The properties that supply a node's display name, in order of preference.
        split_by: The relationship property or query column that orders a temporal split.
    """

    live: bool = False
    labels: NameList = ()
    relationships: NameList = ()
    query: str | None = None
    keys: KeySpecification = ()
    display_name: NameList = ()
    split_by: str | None = None

    def __post_init__(self) -> None:
        if self.query and (self.labels or self.relationships):
            raise InputError(
                "A query chooses the facts by itself. Leave out --labels and --relationships, "
                "and narrow the query instead."
            )

    def __bool__(self) -> bool:
        return any(getattr(self, field.name) for field in fields(self))


def parse_names(specification: NameList, known_names: Collection[str], kind: str) -> list[str]:
    """Split `specification` into distinct names, each of which must be in `known_names`.

    A known name that contains a comma is not split. `kind` is the noun for error messages.
    """
    names = [
        part
        for text in _to_string_list(specification, kind)
        for part in ([text] if text in known_names else text.split(","))
    ]
    return list(
        dict.fromkeys(
            validate_name(name if name in known_names else name.strip(), known_names, kind)
            for name in names
        )
    )


def validate_name(name: str, known_names: Collection[str], kind: str) -> str:
    """Return `name` if it is in `known_names`, or raise `InputError` with suggestions."""
    if name not in known_names:
        listed = ", ".join(map(repr, sorted(known_names)[:MAX_LISTED_NAMES])) or "none"
        raise InputError(
            f"The database has no {kind} {name!r}.{format_suggestions(name, known_names)} "
            f"It has: {listed}{', ...' if len(known_names) > MAX_LISTED_NAMES else '.'}"
        )
    return name


def parse_keys(
    specification: KeySpecification, labels: Collection[str], properties: Collection[str]
) -> list[NodeKey]:
    """Parse the user-specified keys. Keys with a label sort before those without."""

    def split_label(text: str) -> tuple[str | None, str]:
        """Split `Label.property` into its parts. The label is None for a bare property."""
        if text in properties or "." not in text:
            return None, text
        matching_labels = [label for label in labels if text.startswith(f"{label}.")]
        label = max(matching_labels, key=len, default=text.partition(".")[0])
        return label, text[len(label) + 1 :]

    pairs = (
        specification.items()
        if isinstance(specification, Mapping)
        else map(split_label, _to_string_list(specification, "key"))
    )
    keys = [
        NodeKey(
            label and validate_name(label, labels, "label"),
            parse_names(names, properties, "property"),
            True,
        )
        for label, names in pairs
    ]
    if not all(key.properties for key in keys):
        raise InputError("A key names no property. Write it as LABEL.PROPERTY.")
    return sorted(keys, key=lambda key: key.label is None)


def _to_string_list(specification: object, kind: str) -> list[str]:
    """Convert a string or an iterable of strings to a list, or raise `InputError`."""
    texts = (
        list(specification)
        if isinstance(specification, Iterable) and not isinstance(specification, str)
        else [specification]
    )
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"Name a {kind} with text, or several with a list, not {specification!r}.")
    return list(map(str, texts))

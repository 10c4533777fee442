"""Assigns entity ids to a live graph's nodes, and later verifies each node's identity.

Neo4j reuses the internal id, and with it the element id, of a deleted node. A node with a key is
identified by that key. Any other is identified by its internal id and a fingerprint: a digest of
the least data that distinguished it from the other nodes when it was read.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from kgdb.db.connection import Database, QueryRunner
from kgdb.db.cypher import render_query
from kgdb.db.json_values import to_json_value
from kgdb.db.stores.live.selection import NodeKey
from kgdb.errors import InputError

INTERNAL_IDS_PER_PAGE = 250_000
NODES_PER_PAGE = 10_000
# The metadata labels of kgdb, neosemantics, Bloom and NeoDash.
METADATA_LABEL_PATTERN = re.compile(
    r"Kgdb[A-Z]\w*|_(GraphConfig|NsPrefDef|MapDef|MapNs|n10sValidatorConfig|Bloom_\w+|Neodash_\w+)"
)
# If these properties distinguish a keyless node, its other properties may change.
IDENTIFYING_PROPERTIES = frozenset({"id", "uuid", "uri", "name", "title"})
BY_NAME, BY_PROPERTIES, BY_RELATIONSHIP = "n", "p", "r"


class LiveNode(NamedTuple):
    """A node of a live graph, with its entity id and display name."""

    id: str
    name: str | None
    labels: list[str]
    # The number of outgoing relationships.
    degree: int
    key: NodeKey | None
    # For a keyless node, its fingerprints, the most tolerant of changes first.
    fingerprints: list[str]


@dataclass(frozen=True, kw_only=True)
class Locator:
    """Maps entity ids back to the nodes of a live graph. Its JSON is stored in `Graph.locator`.

    Saved models store the field names, so they must not change.
    """

    # Describes the database in error messages.
    source: str
    database_id: str
    # A node's key is the first of these that it has.
    keys: list[NodeKey]
    # Its display name is the first of these that it has.
    name_properties: list[str]
    # The fingerprint of each keyless node, by entity id.
    marks: Mapping[str, str] = field(default_factory=dict)
    # The selection options that an update reuses. For a query, only whether one was given.
    chosen: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the output of `to_json`."""
        fields = json.loads(text)
        return cls(**fields | {"keys": [NodeKey(*key) for key in fields["keys"]]})

    def to_json(self) -> str:
        """Serialize the fields as a JSON object."""
        return json.dumps(vars(self))


def read_internal_ids(db: Database, labels: Collection[str]) -> list[int]:
    """Return the sorted internal ids of the nodes with any of `labels`, or of all if empty."""
    queries = [render_query("live-numbers-of-label", label=label) for label in labels]
    found_ids = set[int]()
    for cypher in queries or [render_query("live-numbers")]:
        page = [-1]
        while True:
            page = db.read(cypher, after=page[-1], limit=INTERNAL_IDS_PER_PAGE)[0]["numbers"]
            found_ids.update(page)
            if len(page) < INTERNAL_IDS_PER_PAGE:
                break
    return sorted(found_ids)


def split_node_pages(internal_ids: Sequence[int]) -> Iterable[Sequence[int]]:
    """Split `internal_ids` into pages of at most `NODES_PER_PAGE`."""
    return (
        internal_ids[start : start + NODES_PER_PAGE]
        for start in range(0, len(internal_ids), NODES_PER_PAGE)
    )


def identify_nodes(
    run: QueryRunner, locator: Locator, internal_ids: Sequence[int], types: Sequence[str] = ()
) -> dict[int, LiveNode]:
    """Read nodes, and give each a unique entity id and either a key or one fingerprint.

    Args:
        run: Runs a query.
        locator: Supplies the keys and the display name properties.
        internal_ids: The nodes to read.
        types: If not empty, only nodes with a relationship of one of these types are returned.

    Returns:
        The nodes by internal id.

    Raises:
        InputError: Several nodes have the same value for a user-specified key.
    """
    names = locator.name_properties
    nodes = _read_nodes(run, internal_ids, locator.keys, names, types)

    def reread_nodes(
        selected_ids: list[int], keys: list[NodeKey], *, with_relationship: bool = False
    ) -> None:
        """Replace the entries of `selected_ids` in `nodes` by reading them again with `keys`."""
        for internal_id in selected_ids:
            del nodes[internal_id]
        nodes.update(
            _read_nodes(run, selected_ids, keys, names, with_relationship=with_relationship)
        )

    # A node that was deleted and recreated during the read appears twice.
    reread_nodes(_find_duplicate_entity_ids(nodes), locator.keys)
    duplicates = _find_duplicate_entity_ids(nodes)
    for node in (nodes[internal_id] for internal_id in duplicates):
        if node.key and node.key.is_stated:
            raise InputError(
                f"Several nodes have the key {node.id!r}, so {', '.join(node.key.properties)} does "
                "not tell them apart. Give --key more properties, or leave it out."
            )
    # A uniqueness constraint allows both 1 and "1", which give the same entity id.
    reread_nodes(duplicates, [])

    counts = Counter(fingerprint for node in nodes.values() for fingerprint in node.fingerprints)
    keyless = [internal_id for internal_id, node in nodes.items() if node.key is None]
    indistinguishable = [
        internal_id
        for internal_id in keyless
        if all(counts[fingerprint] > 1 for fingerprint in nodes[internal_id].fingerprints)
    ]
    reread_nodes(indistinguishable, [], with_relationship=True)
    return {
        internal_id: node._replace(
            fingerprints=[min(node.fingerprints, key=lambda fingerprint: counts[fingerprint] > 1)]
        )
        if node.fingerprints
        else node
        for internal_id, node in nodes.items()
    }


def filter_unchanged_nodes(
    run: QueryRunner, locator: Locator, internal_ids: Mapping[str, int]
) -> dict[str, int]:
    """Return the items of `internal_ids`, keyed by entity id, that still refer to the same node."""
    fingerprints = locator.marks

    def select_by_fingerprint_kind(*kinds: str) -> list[int]:
        """Return the internal ids of the entities whose fingerprint is of one of `kinds`."""
        return [
            internal_id
            for entity_id, internal_id in internal_ids.items()
            if fingerprints.get(entity_id, "")[:1] in kinds
        ]

    current_nodes = (
        _read_nodes(run, select_by_fingerprint_kind(""), locator.keys)
        | _read_nodes(run, select_by_fingerprint_kind(BY_NAME, BY_PROPERTIES), [])
        | _read_nodes(run, select_by_fingerprint_kind(BY_RELATIONSHIP), [], with_relationship=True)
    )
    return {
        entity_id: internal_id
        for entity_id, internal_id in internal_ids.items()
        if (node := current_nodes.get(internal_id))
        and (
            fingerprints[entity_id] in node.fingerprints
            if entity_id in fingerprints
            else node.id == entity_id
        )
    }


def resolve_internal_ids(db: Database, locator: Locator) -> dict[str, int]:
    """Return the current internal id of each entity id. Duplicated keys are omitted."""
    keyed = {}
    if locator.keys:
        labels = {key.label for key in locator.keys}
        internal_ids = read_internal_ids(db, () if None in labels else list(filter(None, labels)))
        nodes = _read_nodes(db.read, internal_ids, locator.keys)
        duplicates = set(_find_duplicate_entity_ids(nodes))
        keyed = {
            node.id: internal_id
            for internal_id, node in nodes.items()
            if node.key and internal_id not in duplicates
        }
    keyless = {entity_id: _parse_internal_id(entity_id) for entity_id in locator.marks}
    return keyed | filter_unchanged_nodes(db.read, locator, keyless)


def resolve_entity_ids(
    run: QueryRunner, locator: Locator, internal_ids: Sequence[int]
) -> dict[int, str]:
    """Return the entity id under `locator` of each of `internal_ids` that has one."""
    keyless = {_parse_internal_id(entity_id): entity_id for entity_id in locator.marks}
    candidates = {
        keyless.get(internal_id, node.id): internal_id
        for internal_id, node in _read_nodes(run, internal_ids, locator.keys).items()
    }
    return {
        internal_id: entity_id
        for entity_id, internal_id in filter_unchanged_nodes(run, locator, candidates).items()
    }


def _parse_internal_id(keyless_id: str) -> int:
    """Return the internal node id of an entity id of the form `Label#123`."""
    return int(keyless_id.rpartition("#")[2])


def _read_nodes(
    run: QueryRunner,
    internal_ids: Sequence[int],
    keys: list[NodeKey],
    name_properties: Sequence[str] = (),
    types: Sequence[str] = (),
    *,
    with_relationship: bool = False,
) -> dict[int, LiveNode]:
    """Read nodes by internal id, skipping kgdb's metadata nodes.

    A node's entity id comes from the one of `keys` that it has. A node without a key gets
    `Label#<internal id>` and fingerprints.

    With `with_relationship`, the fingerprints also cover a relationship of the node.
    """
    nodes = {}
    for page in split_node_pages(internal_ids):
        [row] = run(
            render_query("live-nodes"),
            numbers=page,
            keys=[key._asdict() | {"position": key_index} for key_index, key in enumerate(keys)],
            name_properties=name_properties,
            types=types,
            with_relationship=with_relationship,
        )
        for internal_id, labels, name, degree, key_index, values, relationship in row["nodes"]:
            if any(map(METADATA_LABEL_PATTERN.fullmatch, labels)):
                continue
            labels.sort()
            first_label = labels[0] if labels else None
            if key_index is None:
                entity_id = f"{_format_label(first_label) if first_label else ''}#{internal_id}"
                key, fingerprints = None, _compute_fingerprints(labels, dict(values), relationship)
            else:
                key, fingerprints = keys[key_index], []
                prefix = "" if key.is_bare else f"{_format_label(key.label or first_label)}:"
                entity_id = prefix + _format_key(values)
            nodes[internal_id] = LiveNode(entity_id, name, labels, degree, key, fingerprints)
    return nodes


def _find_duplicate_entity_ids(nodes: Mapping[int, LiveNode]) -> list[int]:
    """Return the internal ids of the `nodes` that share their entity id with another node."""
    counts = Counter(node.id for node in nodes.values())
    return [internal_id for internal_id, node in nodes.items() if counts[node.id] > 1]


def _format_label(label: str | None) -> str:
    """Format `label` as an entity id prefix: backquoted if it has a delimiter, "()" if None."""
    if label is None:
        return "()"
    return f"`{label.replace('`', '``')}`" if re.search("[:#`(]", label) else label


def _format_key(values: list[Any]) -> str:
    """Format key `values` for an entity id. Several are comma-separated, and quoted if needed."""
    texts = [part if isinstance(part, str) else json.dumps(part) for part in to_json_value(values)]
    if len(texts) == 1:
        return texts[0]
    return ",".join(
        json.dumps(text, ensure_ascii=False) if re.search('[,"]', text) else text for text in texts
    )


def _compute_fingerprints(
    labels: list[str], properties: dict[str, Any], relationship: Any
) -> list[str]:
    """Return hashes that identify a keyless node, each prefixed with its kind.

    Each covers `labels` and one of: the identifying properties, all `properties`, or those and
    `relationship`. A kind without data is omitted.
    """
    data_by_kind = {
        BY_NAME: {name: properties[name] for name in properties.keys() & IDENTIFYING_PROPERTIES},
        BY_PROPERTIES: properties,
        BY_RELATIONSHIP: None if relationship is None else [properties, relationship],
    }
    return [
        kind + _compute_digest(json.dumps([labels, to_json_value(data)], sort_keys=True))
        for kind, data in data_by_kind.items()
        if data
    ]


def _compute_digest(text: str) -> str:
    """Return the 8-byte BLAKE2b hash of `text` in hexadecimal."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()

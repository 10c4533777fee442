"""Find the stored blank nodes that came from earlier versions of a source's files.

A scope is the id prefix of the blank nodes of one version of one file. A graph's record lists the
file of each scope. Scopes that it does not list are attributed to files by their triples.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from kgdb.db.connection import Database, Row
from kgdb.db.stores.rdf import quad_queries as rdf_stored
from kgdb.db.stores.rdf.blank_node_matching import (
    Quad,
    Signature,
    compute_signature,
    match_blank_nodes,
    match_signatures,
)
from kgdb.db.stores.rdf.source_profile import SourceProfile, TokenNames
from kgdb.db.stores.readers import read_triples_by_head
from kgdb.formats.rdf.blank_nodes import BLANK_NODE_COLUMNS, SCOPE_PATTERN
from kgdb.formats.rdf.quads import QUAD_SCHEMA, is_blank

if TYPE_CHECKING:
    from kgdb.formats.rdf.reader import RdfDocument

RECORD_KEY = "blank_scopes"
_SCOPE = pl.coalesce(
    pl.when(is_blank(column)).then(pl.col(column).str.extract(SCOPE_PATTERN, 0))
    for column in BLANK_NODE_COLUMNS
)


@dataclass
class BlankNodePlan:
    """The blank nodes that an import renames, and the scopes that it records."""

    # The file key of each scope, during the import and after it.
    pending_scopes: dict[str, str]
    final_scopes: dict[str, str]
    # From stored id to new id.
    renames: dict[str, str] = field(default_factory=dict)
    # Nodes of earlier versions that are retained.
    retained_count: int = 0


def encode_scopes(file_keys: Mapping[str, str]) -> Row:
    """Return the catalog record's property for `file_keys`, which maps scopes to file keys."""
    return {RECORD_KEY: [f"{scope} {key}" for scope, key in sorted(file_keys.items())]}


def get_file_keys(documents: Mapping[str, "RdfDocument"]) -> dict[str, str]:
    """Map scopes to file keys. A stream has no earlier versions, so its key is unique."""
    return {
        scope: hashlib.sha256((document.iri or scope).encode()).hexdigest()[:16]
        for scope, document in documents.items()
    }


def plan_blank_nodes(
    db: Database, record: Row, source: SourceProfile, naming: TokenNames, *, replace: bool
) -> BlankNodePlan:
    """Match the source's blank nodes with those that earlier versions of its files stored.

    The stored graph is read only if a file with blank nodes has changed since its import.

    Args:
        db: The database, which is not modified.
        record: The graph's catalog record, which is empty for a new graph.
        source: The profile of the source.
        naming: The stored names of its IRIs.
        replace: Whether the import replaces the graph, which needs no matching.
    """
    recorded = dict(entry.split() for entry in record.get(RECORD_KEY, []))
    current = get_file_keys(source.blank_scopes)
    plan = BlankNodePlan(recorded | current, current if replace else recorded | current)
    if replace:
        return plan
    current_by_key = {key: scope for scope, key in current.items()}
    # From the scope of each earlier version to the current scope of its file.
    successors = {
        scope: current_by_key[key]
        for scope, key in recorded.items()
        if key in current_by_key and scope not in current
    }
    origins, recorded_keys = set(record.get("origins", [])), set(recorded.values())
    # Files that were imported, but have no recorded scope.
    unrecorded = {
        scope: path
        for scope, document in source.blank_scopes.items()
        if document.iri and current[scope] not in recorded_keys
        for path in [document.path.resolve()]
        if origins & {str(path), str(document.path.parent.resolve())}
    }
    if not (successors or unrecorded):
        return plan

    old = _group_by_scope(_read_stored_quads(db, record["name"], naming))
    new = _group_by_scope(source.buffer.iter_partitions())
    unattributed = old.keys() - plan.pending_scopes
    if len(unrecorded) == 1 and origins == set(map(str, unrecorded.values())):
        successors |= dict.fromkeys(unattributed, next(iter(unrecorded)))
    else:
        successors |= match_signatures(
            {scope: compute_signature(old[scope]) for scope in unattributed},
            {scope: compute_signature(new[scope]) for scope in unrecorded if scope not in old},
            _is_same_file,
        )
    plan.pending_scopes |= {scope: current[successor] for scope, successor in successors.items()}
    predecessors = defaultdict(list)
    for scope, successor in successors.items():
        predecessors[successor].append(scope)
    plan.final_scopes = {s: key for s, key in plan.pending_scopes.items() if s not in successors}
    for scope, earlier_scopes in predecessors.items():
        old_quads = [quad for version in (*earlier_scopes, scope) for quad in old[version]]
        matching = match_blank_nodes(old_quads, new[scope])
        plan.renames |= matching.renames
        plan.retained_count += len(matching.retained_ids)
        retained_scopes = {id[: len(scope)] for id in matching.retained_ids}
        plan.final_scopes |= dict.fromkeys(retained_scopes, current[scope])
    return plan


def _is_same_file(old: Signature, new: Signature) -> bool:
    """Return whether the signatures `old` and `new` share at least half of the smaller one."""
    return 2 * (old & new).total() >= min(old.total(), new.total())


def _group_by_scope(batches: Iterable[pl.DataFrame]) -> defaultdict[str, list[Quad]]:
    """Group the quads that have blank nodes by scope, the id prefix of their file's version."""
    groups = defaultdict[str, list[Quad]](list)
    for batch in batches:
        quads = batch.with_columns(scope=_SCOPE).drop_nulls(["predicate", "scope"])
        for (scope,), rows in quads.group_by("scope"):
            groups[scope] += rows.select(QUAD_SCHEMA.names()).rows()
    return groups


def _read_stored_quads(db: Database, graph: str, naming: TokenNames) -> Iterable[pl.DataFrame]:
    """Yield the graph's quads, without the relationships that kgdb did not write."""
    iris = {key: iri for iri, key in naming.keys.items()}
    for ids in rdf_stored.iter_id_pages(db, graph):
        yield rdf_stored.convert_links(
            read_triples_by_head(db, graph, ids).filter("is_ours"), naming.prefixes
        )
        yield rdf_stored.read_resources(db, graph, ids, iris.get)[1]

"""Write a new RDF graph as input files for Neo4j's offline importer."""

import pickle
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import polars as pl

from kgdb.db import rdf_layout
from kgdb.db.catalog import build_loading_state
from kgdb.db.connection import Database, Row
from kgdb.db.stores import offline_import
from kgdb.db.stores.import_files import ARRAY_DELIMITER, ImportFiles
from kgdb.db.stores.rdf.blank_node_scopes import encode_scopes, get_file_keys
from kgdb.db.stores.rdf.diff import NODE_ID_SCHEMA, QuadDiffer, ResourceChanges, resolve_node_ids
from kgdb.db.stores.rdf.source_profile import SourceProfile, TokenNames, assign_token_names
from kgdb.db.stores.rdf.spill_buffer import SpillBuffer
from kgdb.formats.rdf.namespaces import BLANK_PREFIX


class OfflineRdfWriter:
    """Convert a profiled source to import files, and collect what they cannot represent."""

    def __init__(
        self,
        db: Database,
        profile: SourceProfile,
        graph: str,
        origin: str,
        temporary_directory: Path,
    ) -> None:
        self._db, self._profile, self._temporary_directory = db, profile, temporary_directory
        self._graph, self._origin = graph, origin
        self._deferred_paths: list[Path] = []
        self.counts, self.checksums = Counter[str](), Counter[str]()
        # The labels that the source gives its relations.
        self.relation_labels: dict[str, str] = {}

    @cached_property
    def token_names(self) -> TokenNames:
        """The stored names of the source's IRIs."""
        return assign_token_names(self._profile, {})

    def write_files(self, files: ImportFiles) -> None:
        """Add the graph's catalog record, nodes and relationships to `files`."""
        self.token_names.check_tokens(self._db, self._graph)
        record = self.token_names.to_record() | build_loading_state({}, self._origin)
        record |= encode_scopes(get_file_keys(self._profile.blank_scopes))
        offline_import.add_graph_record(files, self._graph, record)
        differ = QuadDiffer(self._db, self._graph, self.token_names, replace=False, is_empty=True)
        node_ids = SpillBuffer(self._temporary_directory, NODE_ID_SCHEMA)
        for changes in map(differ.diff_nodes, self._profile.buffer.iter_partitions()):
            node_ids.add(self._add_nodes(files, changes))
            self.counts += changes.counts
            self.checksums += changes.checksums
            self.relation_labels |= changes.relation_labels
        for partition in self._profile.buffer.iter_partitions():
            links = resolve_node_ids(differ.diff_links(partition)[0], node_ids)
            files.add_relationships(links.rename({"context": "named_graph"}))
            self.counts.update(written=len(links), facts=len(links))

    def iter_deferred_updates(self) -> Iterator[list[Row]]:
        """Yield update-resources parameters for the literals that the files cannot represent."""
        return (pickle.loads(path.read_bytes()) for path in self._deferred_paths)

    def _add_nodes(self, files: ImportFiles, changes: ResourceChanges) -> pl.DataFrame:
        """Add the nodes `changes.missing` to `files`, and return their `subject` and `node` id.

        Properties that the files cannot represent are saved for `iter_deferred_updates`.
        """
        missing = changes.missing
        common_properties = pl.DataFrame({"id": missing["id"]}, {"id": pl.String}).with_columns(
            graph=pl.lit(self._graph),
            uri=pl.col("id").str.replace(f"^{BLANK_PREFIX}", "bnode://"),
        )
        offline_import.check_importable(common_properties["id"])
        labels = [
            ARRAY_DELIMITER.join([*rdf_layout.RESOURCE_LABELS, *classes])
            for classes in missing["labels"]
        ]
        node_properties = [
            literals if name is None else {"name": name, "kgdb_name": name, **literals}
            for name, literals in zip(missing["name"], missing["properties"], strict=True)
        ]
        nodes, deferred_indices = files.add_heterogeneous_nodes(
            pl.Series(labels, dtype=pl.String), common_properties, node_properties
        )
        if deferred_indices:
            updates = [
                {"id": missing["id"][i], "properties": node_properties[i], "add": [], "remove": []}
                for i in deferred_indices
            ]
            self._deferred_paths.append(
                self._temporary_directory / f"deferred-{len(self._deferred_paths)}"
            )
            self._deferred_paths[-1].write_bytes(pickle.dumps(updates))
        return pl.DataFrame({"subject": common_properties["id"], "node": nodes})

"""The class hierarchy of a graph: its instanceOf and subClassOf edges and their closures."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb.errors import InputError
from kgdb.graph.core import SPLITS, TRIPLE_COLUMNS, Graph
from kgdb.graph.name_index import NameIndex

if TYPE_CHECKING:
    from kgdb.graph.subclass_order import SubclassOrder

INSTANCE_OF = "instanceOf"
SUBCLASS_OF = "subClassOf"
# Links a node to the concept ":Label" of each of its Neo4j labels.
LABEL_RELATION = "neo4j:label"

EDGE_SCHEMA = pl.Schema(dict.fromkeys([*TRIPLE_COLUMNS, "kind"], pl.String()))

# cypher/hierarchy-relations.cypher has the same patterns.
_WIKIDATA_PREFIX = r"(wdt?(:|__)|ns\d+__|https?://www\.wikidata\.org/(prop/direct|entity)/)?"
_NAME_PATTERNS = {
    INSTANCE_OF: [
        r"(rdf(:|__)|https?://www\.w3\.org/1999/02/22-rdf-syntax-ns#)type",
        _WIKIDATA_PREFIX + "P31",
        r"(?i:instance[ _-]?of)",
        LABEL_RELATION,
    ],
    SUBCLASS_OF: [
        r"(rdfs(:|__)|https?://www\.w3\.org/2000/01/rdf-schema#)subClassOf",
        _WIKIDATA_PREFIX + "P279",
        r"(skos(:|__)|https?://www\.w3\.org/2004/02/skos/core#)?broader",
        r"(?i:sub[ _-]?class[ _-]?of)",
        # How n10s.onto.import writes rdfs:subClassOf.
        r"(n4sch__|neo4j://graph\.schema#)?SCO",
    ],
}


def find_hierarchy_relations(
    relations: Sequence[str], instance_of: Sequence[str] = (), subclass_of: Sequence[str] = ()
) -> tuple[list[int], list[int]]:
    """Find the instanceOf and subClassOf relations.

    Args:
        relations: All relation names, in index order.
        instance_of: The names of the instanceOf relations.
        subclass_of: The names of the subClassOf relations. If both are empty, standard names such
            as `rdf:type` and `P279` are detected.

    Returns:
        The sorted indices of the instanceOf relations, and those of the subClassOf relations.

    Raises:
        InputError: If a name is unknown, or is given for both kinds.
    """
    if not (instance_of or subclass_of):
        return _detect_relations(relations, INSTANCE_OF), _detect_relations(relations, SUBCLASS_OF)
    names = NameIndex("relation", relations, {})
    instance_relations, subclass_relations = (
        sorted({names.resolve_name(name) for name in resolve_relation_names(names, requested)})
        for requested in (instance_of, subclass_of)
    )
    if overlap := set(instance_relations) & set(subclass_relations):
        raise InputError(
            f"The relation {relations[min(overlap)]!r} is named both as instanceOf and as "
            "subClassOf. Give it to one of --instance-of and --subclass-of."
        )
    return instance_relations, subclass_relations


def resolve_relation_names(names: NameIndex, requested: str | Sequence[str]) -> list[str]:
    """Resolve relation ids or labels to string ids.

    Args:
        names: The relations of the graph.
        requested: A string or a list of strings. Each is split at commas, unless it is exactly the
            id or the label of a relation.

    Raises:
        InputError: If `requested` has another type, or a name is unknown or ambiguous.
    """
    texts = [requested] if isinstance(requested, str) else requested
    if not isinstance(texts, Iterable):
        raise InputError(
            f"instance_of and subclass_of must be a string or a list, got {requested!r}."
        )
    exact_names = {*names.ids, *names.labels.values()}
    parts = [
        part
        for text in map(str, texts)
        for part in (
            [text] if text in exact_names else filter(None, map(str.strip, text.split(",")))
        )
    ]
    return [names.ids[names.resolve_name(part)] for part in parts]


def create_no_hierarchy_error(graph_name: str) -> InputError:
    """Build the error for a graph that has no instanceOf or subClassOf edges."""
    return InputError(
        f"The graph {graph_name!r} has no hierarchy. kgdb looked for rdf:type, P31, instanceOf "
        "and Neo4j labels, and for rdfs:subClassOf, P279, skos:broader and subClassOf. Name the "
        "relations with --instance-of R --subclass-of R (in Python, instance_of= and "
        "subclass_of=). Several are separated by commas, or given as a list."
    )


def check_split(split: str | None) -> None:
    """Raise `InputError` unless `split` is None or one of `SPLITS`."""
    if split is not None and split not in SPLITS:
        raise InputError(f"There is no split {split!r}. Give one of: {', '.join(SPLITS)}.")


def _detect_relations(relations: Sequence[str], kind: str) -> list[int]:
    """Return the indices of the `relations` whose names match a pattern of the edge `kind`."""
    pattern = re.compile(f"<?({'|'.join(_NAME_PATTERNS[kind])})>?", re.ASCII)
    return [index for index, name in enumerate(relations) if pattern.fullmatch(name)]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Hierarchy:
    """The asserted instanceOf and subClassOf edges of a graph, with lazily derived views.

    The queries in `cypher/` compute the same in Neo4j. A subClassOf self-loop appears in `edges`,
    but creates no cycle, parent or sibling.

    Attributes:
        name: The name of the graph.
        edges: Sorted string columns `head`, `relation`, `tail` and `kind`, which is `INSTANCE_OF`
            or `SUBCLASS_OF`.
        labels: Display labels by entity id.
    """

    name: str
    edges: pl.DataFrame
    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_graph(
        cls,
        graph: Graph,
        *,
        instance_of: str | Sequence[str] = (),
        subclass_of: str | Sequence[str] = (),
        split: str | None = None,
    ) -> Self:
        """Extract the hierarchy of `graph`.

        Args:
            graph: The source of the edges.
            instance_of: Ids or labels of the instanceOf relations, as a list or comma-separated.
            subclass_of: The same for subClassOf. If both are empty, standard names are detected.
            split: The only split to read, or None for all.

        Raises:
            InputError: If a relation or the split is unknown, or a relation is of both kinds.
        """
        check_split(split)
        instance_relations, subclass_relations = find_hierarchy_relations(
            graph.relations,
            resolve_relation_names(graph.relation_names, instance_of),
            resolve_relation_names(graph.relation_names, subclass_of),
        )
        triples = graph.triples if split is None else graph.get_triples(split)
        is_hierarchical = np.isin(triples[:, 1], instance_relations + subclass_relations)
        heads, relations, tails = triples[is_hierarchical].T
        is_subclass = np.isin(relations, subclass_relations)
        entities = pl.Series(graph.entities, dtype=pl.String)
        columns = {
            "head": entities[heads],
            "relation": pl.Series(graph.relations, dtype=pl.String)[relations],
            "tail": entities[tails],
            "kind": pl.Series([INSTANCE_OF, SUBCLASS_OF])[is_subclass * 1],
        }
        return cls.from_edges(pl.DataFrame(columns), name=graph.name, labels=graph.entity_labels)

    @classmethod
    def from_edges(cls, edges: pl.DataFrame, *, name: str, labels: Mapping[str, str]) -> Self:
        """Build from `edges` in `EDGE_SCHEMA`, keeping only the `labels` of their nodes."""
        edges = edges.select(EDGE_SCHEMA.names()).unique().sort(TRIPLE_COLUMNS)
        nodes = pl.concat([edges["head"], edges["tail"]]).unique()
        return cls(name=name, edges=edges, labels={n: labels[n] for n in nodes if n in labels})

    @cached_property
    def concepts(self) -> list[str]:
        """The sorted ids of the nodes that have an instance, a subclass or a superclass."""
        subclasses = self.edges.filter(kind=SUBCLASS_OF)["head"]
        return pl.concat([subclasses, self.edges["tail"]]).unique().sort().to_list()

    @cached_property
    def instances(self) -> list[str]:
        """The sorted ids of all other nodes. A concept is never listed, even if it has a type."""
        return sorted(set(self.edges["head"]).difference(self.concepts))

    @cached_property
    def roots(self) -> list[str]:
        """Concepts with no superclass, and the members of any cycle with none outside it."""
        return self._node_ids[self._subclass_order.roots].to_list()

    @cached_property
    def depths(self) -> dict[str, int]:
        """The length of the shortest subClassOf path from each concept to a root."""
        return dict(zip(self.concepts, self._subclass_order.depths.tolist(), strict=True))

    @cached_property
    def cycles(self) -> list[list[str]]:
        """The strongly connected components of subClassOf that have several concepts."""
        return sorted(self._node_ids[members].to_list() for members in self._subclass_order.cycles)

    def subclass_closure(self) -> pl.DataFrame:
        """Return each concept (`head`) with each of its other ancestors (`tail`), sorted."""
        identity = np.tile(np.arange(len(self.concepts)), (2, 1)).T
        heads, tails = self._subclass_order.compute_closure(identity)
        return self._decode_edges(heads[heads != tails], tails[heads != tails])

    def instance_closure(self) -> pl.DataFrame:
        """Return each node (`head`) with its types and their ancestors (`tail`), sorted."""
        heads, tails = self._subclass_order.compute_closure(self._encode_edges(INSTANCE_OF))
        return self._decode_edges(heads, tails).sort("head", "tail")

    def siblings(self, node: str) -> pl.DataFrame:
        """Find the nodes that have a direct edge of the same kind to a parent of `node`.

        Args:
            node: The id or label of a concept or instance.

        Returns:
            Sorted columns `sibling`, `parent` and `kind`.

        Raises:
            InputError: If `node` is unknown or ambiguous.
        """
        names = NameIndex("concept or instance", self.concepts + self.instances, self.labels)
        node_id = names.ids[names.resolve_name(node)]
        edges = self.edges.filter(
            (pl.col("kind") == INSTANCE_OF) | (pl.col("head") != pl.col("tail"))
        )
        return (
            edges.join(edges.filter(head=node_id), on=["tail", "kind"], how="semi")
            .filter(pl.col("head") != node_id)
            .select(sibling="head", parent="tail", kind="kind")
            .unique()
            .sort("sibling", "parent", "kind")
        )

    def tree(self, limit: int | None = None) -> pl.DataFrame:
        """List each concept once, depth first, under its parent that is nearest to a root.

        Args:
            limit: The maximum number of rows. The largest subtrees come first and are kept.

        Returns:
            Columns `concept`, `label`, `depth`, `parent`, `other_parents`, `instances` (the number
            of direct instances) and `below` (the number of descendants in the unlimited tree).
        """
        count = len(self.concepts)
        instance_counts = np.bincount(self._encode_edges(INSTANCE_OF)[:, 1], minlength=count)
        parents = self._subclass_order.tree_parents
        rows = pl.DataFrame(
            {
                "concept": self._node_ids[:count],
                "label": pl.Series(map(self.labels.get, self.concepts), dtype=pl.String),
                "depth": self._subclass_order.depths,
                "parent": self._node_ids.gather(pl.Series(parents).replace(-1, None)),
                "instances": instance_counts,
                "below": self._subclass_order.sum_subtrees(np.ones(count, np.int64)) - 1,
            }
        )[self._subclass_order.traverse_preorder(instance_counts + 1, limit)]
        other_parents = (
            self.edges.filter(pl.col("head") != pl.col("tail"), kind=SUBCLASS_OF)
            .join(rows, left_on=["head", "tail"], right_on=["concept", "parent"], how="anti")
            .group_by(concept="head")
            .agg(other_parents=pl.col("tail").unique().sort())
        )
        return rows.join(
            other_parents, on="concept", how="left", maintain_order="left"
        ).with_columns(pl.col("other_parents").fill_null([]))

    def to_networkx(self) -> Any:
        """Export the asserted edges, directed from child to parent.

        Returns:
            A `MultiDiGraph` whose edges are keyed by relation and have a `kind`. Nodes have a
            `role` ("concept" or "instance") and optionally a `label`; concepts have a `depth`.
        """
        import networkx as nx

        result = nx.MultiDiGraph(name=self.name)
        result.add_nodes_from(self.concepts, role="concept")
        result.add_nodes_from(self.instances, role="instance")
        nx.set_node_attributes(result, self.depths, "depth")
        nx.set_node_attributes(result, dict(self.labels), "label")
        result.add_edges_from(
            (head, tail, relation, {"relation": relation, "kind": kind})
            for head, relation, tail, kind in self.edges.iter_rows()
        )
        return result

    def __repr__(self) -> str:
        return (
            f"Hierarchy({self.name!r}, {len(self.concepts):,} concepts, "
            f"{len(self.instances):,} instances, {len(self.edges):,} edges)"
        )

    @cached_property
    def _node_ids(self) -> pl.Series:
        """All node ids. Concepts come first, so they have the same indices in `_subclass_order`."""
        return pl.Series(self.concepts + self.instances, dtype=pl.String)

    @cached_property
    def _subclass_order(self) -> "SubclassOrder":
        """The subClassOf graph over concept indices, built on first use."""
        from kgdb.graph.subclass_order import SubclassOrder

        return SubclassOrder(len(self.concepts), self._encode_edges(SUBCLASS_OF))

    def _encode_edges(self, kind: str) -> NDArray[Any]:
        """Return the distinct (head, tail) indices of the edges of `kind`, shape (n, 2)."""
        indices = pl.col("head", "tail").cast(pl.Enum(self._node_ids)).to_physical().cast(pl.Int32)
        return self.edges.filter(kind=kind).select(indices).unique().to_numpy()

    def _decode_edges(self, heads: NDArray[Any], tails: NDArray[Any]) -> pl.DataFrame:
        """Convert node indices to a frame of string ids, with the columns `head` and `tail`."""
        return pl.DataFrame({"head": self._node_ids[heads], "tail": self._node_ids[tails]})

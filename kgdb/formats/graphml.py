"""Read a GraphML file into a networkx graph.

`networkx.read_graphml` silently drops all graphs but the first, most nested graphs and some of
yEd's labels. It refuses mixed directions and undeclared keys, and confuses a node key with an edge
key of the same id, which apoc writes. So the elements are traversed here.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from kgdb.errors import InputError
from kgdb.formats.decompression import open_bytes
from kgdb.formats.xml_validation import transcode_to_utf8, validate_xml
from kgdb.graph.convert.networkx import DIRECTION_KEY

# The document is held in memory, at about ten times its size.
MAX_GRAPHML_BYTES = 1 << 30

_DIRECTIONS = {"true": "directed", "1": "directed", "false": "undirected", "0": "undirected"}
_ROOT_TAG = re.compile(
    r"(?:\s|\ufeff|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^[>]*(?:\[.*?\])?\s*>)*+<(?:[\w.-]+:)?graphml[\s>]",
    re.DOTALL,
)
# The elements that hold the label of a node or an edge in yEd, and in yEd Live.
_YED_LABEL_TAGS = ("{*}NodeLabel", "{*}EdgeLabel", "{*}Label.Text")


def has_graphml_root(header: str) -> bool:
    """Return whether `header`, the start of a file, has the root element `graphml`."""
    return bool(_ROOT_TAG.match(header))


def read_graphml(path: Path) -> Any:
    """Read a plain or compressed GraphML file.

    Returns:
        A `networkx.MultiDiGraph` with the nodes and edges of all graphs in the file. All data is
        text, and an undirected edge has `DIRECTION_KEY`.

    Raises:
        InputError: If the file is unreadable, malformed or over a limit, has hyperedges, or has
            ids that are missing, repeated or undeclared.
    """
    import networkx as nx

    root = _parse_xml(path)
    if root.tag.rpartition("}")[2] != "graphml":
        raise InputError(
            f"{path} is not GraphML: its root element is {root.tag}. Export the graph as GraphML."
        )
    if root.find(".//{*}hyperedge") is not None:
        raise InputError(
            f"{path} has hyperedges, and a triple has two ends. Replace each with a node that has "
            "an edge to each endpoint."
        )
    node_keys, edge_keys = _KeyTable(root, "node"), _KeyTable(root, "edge")
    graph = nx.MultiDiGraph(edge_default={})
    for node in root.iterfind(".//{*}graph/{*}node"):
        if (node_id := _get_attribute(node, "id", path)) in graph:
            raise InputError(
                f"{path} has several nodes with the id {node_id!r:.80}. Give each node its own "
                "id. If they are in different graphs, save each graph as its own file."
            )
        data = node_keys.read_data(node)
        # apoc writes a node's labels and a relationship's type as XML attributes too, where no
        # property of the same name can shadow them.
        if labels := node.get("labels"):
            data["labels"] = labels
        graph.add_nodes_from([(node_id, data)])
    # A file that declares no node is an edge list.
    has_nodes = len(graph) > 0
    for subgraph in root.iterfind(".//{*}graph"):
        for edge in subgraph.iterfind("{*}edge"):
            ends = [_get_attribute(edge, name, path) for name in ("source", "target")]
            if has_nodes and (unknown := [end for end in ends if end not in graph]):
                raise InputError(
                    f"{path} has an edge to the node {unknown[0]!r:.80}, which it does not "
                    "declare. Add the node. In apoc.export.graphml, export the nodes with their "
                    "relationships, and omit the settings `source` and `target`."
                )
            data = edge_keys.read_data(edge)
            if label := edge.get("label"):
                data["relation"] = label
            if _get_direction(edge, subgraph) != "directed":
                data[DIRECTION_KEY] = "undirected"
            # networkx writes a multigraph's keys as ids, and these may be relations.
            key = edge.get("id", "")
            is_text_key = key and not key.isdigit() and not graph.has_edge(*ends, key)
            graph.add_edges_from([(*ends, key if is_text_key else None, data)])
    return graph


def _parse_xml(path: Path) -> Element:
    """Validate the file within the limits on size, nesting and entities, and then parse it."""

    def read_blocks() -> Iterator[bytes]:
        with open_bytes(path, max_size=MAX_GRAPHML_BYTES) as stream:
            yield from iter(lambda: stream.read(1 << 20), b"")

    validate_xml(read_blocks(), str(path))
    parser = ElementTree.XMLParser(encoding="utf-8")
    try:
        for block in transcode_to_utf8(read_blocks(), str(path)):
            parser.feed(block)
        return parser.close()
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: {error}. Correct the XML.") from error


class _KeyTable:
    """The names and default values of the keys of one `kind` of element, "node" or "edge"."""

    def __init__(self, root: Element, kind: str) -> None:
        self._names: dict[str, str] = {}
        self._defaults: dict[str, str] = {}
        for key in root.iterfind("{*}key"):
            key_id = key.get("id", "")
            name = key.get("attr.name") or key_id
            if key.get("for", "all") not in (kind, "all"):
                # Some writers use a key for the other kind too.
                self._names.setdefault(key_id, name)
                continue
            self._names[key_id] = name
            if default := key.findtext("{*}default", "").strip():
                self._defaults[name] = default

    def read_data(self, element: Element) -> dict[str, str]:
        """Return the data of `element` by name. An undeclared key is named by its id."""
        data = dict(self._defaults)
        for item in element.iterfind("{*}data"):
            key_id = item.get("key", "")
            if not len(item):
                data[self._names.get(key_id, key_id)] = (item.text or "").strip()
            elif not data.get("label") and (label := _find_yed_label(item)):
                data["label"] = label
        return data


def _get_attribute(element: Element, name: str, path: Path) -> str:
    """Return an XML attribute of `element`. Raise `InputError` if it is missing or empty."""
    if value := element.get(name):
        return value
    kind = element.tag.rpartition("}")[2]
    raise InputError(f"{path} has a <{kind}> without {name!r}: {element.attrib!s:.200}. Add it.")


def _get_direction(edge: Element, graph: Element) -> str | None:
    """Return "directed" or "undirected", or None if neither `edge` nor its `graph` says which."""
    # Gephi writes `type` instead of `directed`.
    direction = _DIRECTIONS.get(edge.get("directed", "").lower()) or edge.get("type")
    return direction if direction in _DIRECTIONS.values() else graph.get("edgedefault")


def _find_yed_label(data: Element) -> str | None:
    """Return the first label in yEd's graphics `data`, on one line."""
    texts = [
        *(label.text for tag in _YED_LABEL_TAGS for label in data.iterfind(f".//{tag}")),
        *(label.get("Text") for label in data.iterfind(".//{*}Label")),
    ]
    return next(filter(None, (" ".join((text or "").split()) for text in texts)), None)

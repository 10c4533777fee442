"""Test hierarchies, and a reference implementation of `Hierarchy` in networkx."""

import networkx as nx
import numpy as np


def make_random_hierarchy(seed, concept_count=9):
    """Return triples with diamonds and, for most seeds, cycles, self-loops and typed concepts."""
    rng = np.random.default_rng(seed)

    def sample_edges(count, head_count):
        heads = rng.integers(head_count, size=count)
        return zip(heads, rng.integers(concept_count, size=count), strict=True)

    sizes = {
        "P279": (rng.integers(2 * concept_count), concept_count),
        "P31": (concept_count, 2 * concept_count),
        "skos:broader": (1, concept_count),
        "likes": (concept_count, concept_count),
    }
    return [
        (f"{seed}.{head}", relation, f"{seed}.{tail}")
        for relation, size in sizes.items()
        for head, tail in sample_edges(*size)
    ]


def make_diamond_chain(depth):
    """Return stacked diamonds, with 2 ** depth paths from the one instance to the roots."""
    edges = [(f"{a}{i + 1}", "P279", f"{b}{i}") for i in range(depth) for a in "lr" for b in "lr"]
    return [*edges, ("foot", "P31", f"l{depth}")]


def summarize_with_networkx(triples):
    """Compute the expected result of `summarize_hierarchy`."""
    instance_edges = {(h, t) for h, relation, t in triples if relation == "P31"}
    subclass_graph = nx.DiGraph(
        [(h, t) for h, relation, t in triples if relation in ("P279", "skos:broader")]
    )
    subclass_graph.add_nodes_from(t for _, t in instance_edges)
    components = nx.condensation(subclass_graph)
    roots = {c for c in subclass_graph if not components.out_degree(components.graph["mapping"][c])}
    return {
        "concepts": sorted(subclass_graph),
        "instances": sorted({h for h, _ in instance_edges} - set(subclass_graph)),
        "roots": sorted(roots),
        "depths": nx.multi_source_dijkstra_path_length(subclass_graph.reverse(), roots)
        if roots
        else {},
        "cycles": sorted(
            sorted(c) for c in nx.strongly_connected_components(subclass_graph) if len(c) > 1
        ),
        "subclass_closure": sorted(
            (c, a) for c in subclass_graph for a in nx.descendants(subclass_graph, c)
        ),
        "instance_closure": sorted(
            {(h, a) for h, t in instance_edges for a in {t, *nx.descendants(subclass_graph, t)}}
        ),
    }


def summarize_hierarchy(hierarchy):
    """Return the derived views of a `Hierarchy` as plain Python values."""
    names = ["concepts", "instances", "roots", "depths", "cycles"]
    return {name: getattr(hierarchy, name) for name in names} | {
        "subclass_closure": hierarchy.subclass_closure().rows(),
        "instance_closure": hierarchy.instance_closure().rows(),
    }


HIERARCHY_RELATION_NAMES = {
    "instance_of": [
        "<http://www.w3.org/1999/02/22-rdf-syntax-ns#type>",
        "INSTANCE_OF",
        "P31",
        "http://www.w3.org/1999/02/22-rdf-syntax-ns#type",
        "http://www.wikidata.org/prop/direct/P31",
        "instance of",
        "instanceOf",
        "neo4j:label",
        "ns3__P31",
        "rdf:type",
        "rdf__type",
        "wdt:P31",
    ],
    "subclass_of": [
        "P279",
        "SUBCLASS_OF",
        "broader",
        "http://www.w3.org/2000/01/rdf-schema#subClassOf",
        "http://www.w3.org/2004/02/skos/core#broader",
        "http://www.wikidata.org/prop/direct/P279",
        "rdfs:subClassOf",
        "rdfs__subClassOf",
        "skos:broader",
        "skos__broader",
        "subClassOf",
        "wdt:P279",
    ],
}
NON_HIERARCHY_RELATION_NAMES = [
    "P310",
    "XP31",
    "P2790",
    "P31\n",
    "type",
    "dc:type",
    "skos:narrower",
    "_instance_of_x",
]

"""The graphs of `discovery.py`. Each builder returns a known graph and the facts hidden from it."""

import gzip
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

import kgdb
from kgdb.graph import Graph
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.graph.inverse_relations import find_reverse_partners
from kgdb.graph.operations import get_named_triples
from kgdb.utils.paths import get_bundled_directory

DATA_DIRECTORY = Path(os.environ.get("KGDB_DATA") or Path(__file__).parents[2] / "shared" / "data")
# The fraction at which a graph with a published test split hides that split.
DEFAULT_FRACTION = 0.05


@dataclass(frozen=True)
class Case:
    """`slots` has the hidden facts that are the only answer of a mandatory relation.

    `missing` replaces the hidden facts per known fact as the value of `--missing`.
    """

    graph: Graph
    hidden: pl.DataFrame
    slots: pl.DataFrame | None = None
    missing: float | None = None


def read_table(path, **options):
    return pl.read_csv(DATA_DIRECTORY / path, infer_schema=False, **options)


def build_edges(heads, relation, tails):
    return pl.DataFrame({"head": heads, "tail": tails}).select(
        "head", relation=pl.lit(relation), tail="tail"
    )


def hide_facts(graph, fraction, seed, *, by_pair=True):
    """Hide random facts. With `by_pair`, one that is stored in both directions loses both."""
    graph, rng = replace(graph, split=None, negatives={}), np.random.default_rng(seed)
    heads, relations, tails = graph.triples.T
    partners = find_reverse_partners(graph.triples, len(graph.relations))[0][relations]
    is_reversed = (partners < relations) | ((partners == relations) & (tails < heads))
    is_reversed &= by_pair & (partners >= 0)
    facts = np.where(is_reversed, [tails, partners, heads], [heads, relations, tails]).T
    fact_ids = np.unique(facts, axis=0, return_inverse=True)[1]
    is_hidden = (rng.random(len(facts)) < fraction)[fact_ids]
    hidden = get_named_triples(graph).filter(is_hidden)
    return Case(graph.without_triples(graph.triples[is_hidden]), hidden)


def hide_in_frame(frame, name, fraction, seed):
    return hide_facts(Graph.from_frame(frame.unique(), name=name), fraction, seed)


def build_benchmark(name, fraction, seed, *, keeps_validation=False):
    graph = kgdb.load(name)
    if fraction != DEFAULT_FRACTION:
        return hide_facts(graph, fraction, seed, by_pair=False)
    known = replace(graph.without_triples(graph.get_triples("test")), negatives={})
    hidden = get_named_triples(graph).filter(graph.split == 2)
    return Case(known if keeps_validation else replace(known, split=None), hidden)


def read_routes():
    routes = read_table("openflights/routes.dat.gz", has_header=False)
    edges = build_edges(routes[:, 2], "route", routes[:, 4])
    return edges.filter(pl.col("head") != pl.col("tail"))


def build_symmetric_routes(fraction, seed):
    routes = read_routes()
    reverses = routes.select(head="tail", relation="relation", tail="head")
    return hide_in_frame(pl.concat([routes, reverses]), "openflights", fraction, seed)


def build_airports(fraction, seed):
    """Routes and countries. 300 airports lose all their edges, and keep a time zone attribute."""
    routes, table = read_routes(), read_table("openflights/airports.dat.gz", has_header=False)
    airports = pl.DataFrame({"code": table[:, 4], "country": table[:, 3], "zone": table[:, 11]})
    airports = airports.filter(
        pl.col("code").is_in(routes["head"].implode()), pl.col("zone") != r"\N"
    )
    codes, stripped = airports["code"], airports["code"].sample(300, seed=seed).implode()
    routes = routes.filter(pl.all_horizontal(pl.col("head", "tail").is_in(codes.implode())))
    triples = pl.concat([routes, build_edges(codes, "country", airports["country"])]).unique()
    is_hidden = pl.any_horizontal(pl.col("head", "tail").is_in(stripped))
    graph = Graph.from_frame(triples.filter(~is_hidden), name="airports", entities=codes)
    graph = graph.with_attributes(airports.select(entity="code", name=pl.lit("zone"), value="zone"))
    case = hide_facts(graph, fraction, seed)
    slots = triples.filter(is_hidden, relation="country")
    return Case(
        case.graph,
        pl.concat([case.hidden, triples.filter(is_hidden)]),
        slots,
        fraction / (1 - fraction),
    )


def build_world(fraction, seed):
    known = kgdb.load("world")
    path = get_bundled_directory("loaders") / "world" / "left_out.tsv"
    hidden = get_named_triples(kgdb.load(path))
    if fraction != DEFAULT_FRACTION:
        return hide_in_frame(pl.concat([get_named_triples(known), hidden]), "world", fraction, seed)
    mandatory = ["in_continent", "in_country", "in_time_zone", "uses_currency"]
    return Case(known, hidden, hidden.filter(pl.col("relation").is_in(mandatory)))


def build_hetionet(fraction, seed):
    frames = []
    for path in sorted((DATA_DIRECTORY / "hetionet-subset").glob("*_*_*")):
        table = read_table(path, separator="\t")
        frames.append(build_edges(table[:, 0], path.name.partition(".")[0], table[:, 1]))
    return hide_in_frame(pl.concat(frames), "hetionet", fraction, seed)


def build_kacc(fraction, seed):
    options = {"separator": "\t", "has_header": False, "new_columns": TRIPLE_COLUMNS}
    return hide_in_frame(read_table("kacc-s/ent-triples.txt.gz", **options), "kacc", fraction, seed)


def build_nell(fraction, seed):
    return hide_facts(kgdb.load(DATA_DIRECTORY / "grail" / "nell_v2_ind"), fraction, seed)


def build_unesco(fraction, seed):
    graph = kgdb.load(DATA_DIRECTORY / "rdf" / "unesco" / "unesco-thesaurus.ttl.gz")
    return hide_facts(graph, fraction, seed)


def build_gowalla(fraction, seed):
    """The training check-ins of the first 1,500 users, at venues that three of them visited."""
    with gzip.open(DATA_DIRECTORY / "gowalla" / "train.txt.gz", "rt") as file:
        lines = [line.split() for line in file][:1500]
    rows = [(f"u{user}", "visited", f"v{venue}") for user, *venues in lines for venue in venues]
    frame = pl.DataFrame(rows, TRIPLE_COLUMNS, orient="row").filter(pl.len().over("tail") >= 3)
    return hide_in_frame(frame, "gowalla", fraction, seed)


def build_northwind(fraction, seed):
    orders = read_table("northwind/orders.csv", truncate_ragged_lines=True)
    lines = read_table("northwind/order-details.csv").join(orders, "orderID")
    edges = build_edges(lines["customerID"], "bought", lines["productID"])
    return hide_in_frame(edges, "northwind", fraction, seed)


def build_noise(entity_count, triple_count, fraction, seed):
    ids = np.random.default_rng(seed).integers(
        (entity_count, 2, entity_count), size=(triple_count, 3)
    )
    frame = pl.DataFrame(ids, TRIPLE_COLUMNS).select(
        head=pl.format("e{}", "head"),
        relation=pl.format("r{}", "relation"),
        tail=pl.format("e{}", "tail"),
    )
    return hide_in_frame(frame, "noise", fraction, seed + 1)


# Each takes the hidden fraction and a seed. The method was designed on the first group alone.
DEVELOPMENT_BUILDERS = {
    "codex-s": lambda *arguments: build_benchmark("codex-s", *arguments),
    "kacc": build_kacc,
    "openflights": build_symmetric_routes,
    "hetionet": build_hetionet,
    "world": build_world,
    "airports": build_airports,
    "dense-noise": lambda *arguments: build_noise(50, 1500, *arguments),
}
EVALUATION_BUILDERS = {
    "fb15k-237": lambda *arguments: build_benchmark("fb15k-237", *arguments, keeps_validation=True),
    "nell": build_nell,
    "umls": lambda *arguments: hide_facts(kgdb.load("umls"), *arguments),
    "unesco": build_unesco,
    "one-way-routes": lambda *arguments: hide_in_frame(read_routes(), "routes", *arguments),
    "gowalla": build_gowalla,
    "northwind": build_northwind,
    "sparse-noise": lambda *arguments: build_noise(2000, 6000, *arguments),
}
BUILDERS = DEVELOPMENT_BUILDERS | EVALUATION_BUILDERS

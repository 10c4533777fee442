"""Runs a trained model's search for new links, and reports its limits to the user."""

from dataclasses import replace

import polars as pl

from kgdb.config import RunSettings
from kgdb.errors import InputError
from kgdb.inference.discovery.link_finder import DiscoveryResult, LinkFinder
from kgdb.inference.named_queries import decode_ranked_links
from kgdb.utils import progress
from kgdb.utils.arguments import check_counts, parse_count

DEFAULT_LINK_COUNT = 1000


def discover_links(
    finder: LinkFinder, *, n: int | None, per_node: int | None, time: float | None
) -> DiscoveryResult:
    """Search for new links.

    Args:
        finder: Performs the search.
        n: The maximum number of links in total.
        per_node: The maximum number of links per head, or None for one global ranking.
        time: The time limit in seconds.

    Returns:
        The links, with names and a `rank`, and the coverage of the search.

    Raises:
        InputError: An argument is invalid, or implied links are requested of a graph without any.
    """
    link_scorer, holdout = finder.link_scorer, finder.link_scorer.model.holdout
    graph, reverses = holdout.source, holdout.reverse_partners
    if finder.implied and not finder.entailment and (reverses.partners < 0).all():
        raise InputError(
            f"{graph.name!r} declares no inverses, symmetry, transitivity or subclasses, and "
            "stores no relation in both directions, so no link is implied. Omit `implied` "
            "(--implied)."
        )
    causes = ["follow from declared inverses, symmetry, transitivity or subclasses"] * bool(
        finder.entailment
    )
    causes += ["only reverse a known fact"] * bool(
        (reverses.overlaps[reverses.partners >= 0] < 1).any()
    )
    if causes and not finder.implied:
        progress.note(
            f"Links that {', or '.join(causes)} are left out. `kgdb discover --implied` lists them."
        )
    bulk_scorer = link_scorer.shared.bulk_scorer
    finder = replace(finder, link_scorer=replace(link_scorer, scorer=bulk_scorer))
    check_counts(n=n, per_node=per_node)
    search = finder.find_top_links_per_node if per_node else finder.find_top_links
    seconds = RunSettings.from_values({"time": time}).time
    count = parse_count("n", per_node or n or DEFAULT_LINK_COUNT)
    links, coverage = search(count, seconds)
    if coverage.share < 1 or coverage.recall is not None:
        progress.note(str(coverage))
    if per_node is None:
        if n and len(links) < n:
            progress.note(
                f"Found {len(links):,} links, not {n:,}: only each query's best answers are "
                "searched, and only those that fit the relation are offered."
            )
        return decode_ranked_links(graph, links, pl.int_range(len(links), eager=True)), coverage
    links = links[: n and parse_count("n", n)].sort("head", maintain_order=True)
    positions = links.select(pl.int_range(pl.len()).over("head")).to_series()
    return decode_ranked_links(graph, links, positions), coverage

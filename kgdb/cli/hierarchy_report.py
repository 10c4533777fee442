"""The hierarchy in `kgdb stats`: complete in JSON, and its largest branches as a text tree."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kgdb.cli import display

if TYPE_CHECKING:
    from kgdb.graph.hierarchy import Hierarchy

MAX_CONCEPTS = 40
MAX_NAMES = 3


def build_report(hierarchy: "Hierarchy") -> dict[str, Any] | None:
    """Return the JSON form of `hierarchy`, or None if it has no edges."""
    if hierarchy.edges.is_empty():
        return None
    relations = hierarchy.edges.group_by("kind", "relation").len("edges").sort("kind", "relation")
    return {
        "concepts": len(hierarchy.concepts),
        "instances": len(hierarchy.instances),
        "relations": relations.to_dicts(),
        "depth": max(hierarchy.depths.values()),
        "roots": hierarchy.roots,
        "cycles": hierarchy.cycles,
        "tree": hierarchy.tree().to_dicts(),
    }


def print_hierarchy(hierarchy: "Hierarchy") -> None:
    """Print the counts, largest branches and cycles of `hierarchy`, unless it has no edges."""
    if hierarchy.edges.is_empty():
        return
    kinds = hierarchy.edges.select("kind", "relation").unique().sort("kind", "relation")
    relations = ", ".join(f"{relation} as {kind}" for kind, relation in kinds.iter_rows())
    lines = [
        f"Hierarchy ({relations}): {_format_count(len(hierarchy.concepts), 'concept')}, "
        f"{_format_count(len(hierarchy.instances), 'instance')}, "
        f"{_format_count(len(hierarchy.roots), 'root')}, "
        f"{_format_count(len(hierarchy.cycles), 'cycle')}, depth {max(hierarchy.depths.values())}.",
        *_format_tree(hierarchy.tree(MAX_CONCEPTS).to_dicts(), hierarchy.labels),
        *_format_overflow(len(hierarchy.concepts) - MAX_CONCEPTS, "concept"),
        *(
            f"Cycle: {_format_names(cycle, hierarchy.labels)}"
            for cycle in hierarchy.cycles[:MAX_NAMES]
        ),
        *_format_overflow(len(hierarchy.cycles) - MAX_NAMES, "cycle"),
    ]
    display.print_text("".join(f"{display.escape_line(line)}\n" for line in lines))


def _format_tree(rows: Sequence[Mapping[str, Any]], labels: Mapping[str, str]) -> Iterator[str]:
    """Yield the lines of the tree in ASCII, which every terminal and file encoding supports."""
    remaining_child_counts = Counter(row["parent"] for row in rows)
    indents: dict[str, str] = {}
    for row in rows:
        remaining_child_counts[row["parent"]] -= 1
        connector, child_indent = (
            ("|- ", "|  ") if remaining_child_counts[row["parent"]] else ("`- ", "   ")
        )
        if row["parent"] is None:
            connector = child_indent = ""
        indent = indents.get(row["parent"], "")
        indents[row["concept"]] = indent + child_indent
        notes = [
            row["instances"] and _format_count(row["instances"], "instance"),
            row["below"] and f"{_format_count(row['below'], 'concept')} below",
            row["other_parents"] and f"also under {_format_names(row['other_parents'], labels)}",
        ]
        name = display.format_labelled_id(row["concept"], row["label"])
        yield (
            indent
            + connector
            + name
            + (f": {', '.join(filter(None, notes))}" if any(notes) else "")
        )


def _format_names(ids: Sequence[str], labels: Mapping[str, str]) -> str:
    """Join the first `MAX_NAMES` of `ids` with their labels, and count the remainder."""
    text = ", ".join(display.format_labelled_id(id, labels.get(id)) for id in ids[:MAX_NAMES])
    return text + (f" and {len(ids) - MAX_NAMES:,} more" if len(ids) > MAX_NAMES else "")


def _format_overflow(hidden_count: int, noun: str) -> list[str]:
    """Return an "... and N more" line in a list, which is empty if no item is hidden."""
    return (
        [f"... and {_format_count(hidden_count, f'more {noun}')}, which --json lists."]
        if hidden_count > 0
        else []
    )


def _format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

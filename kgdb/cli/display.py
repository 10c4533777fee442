"""Terminal output: results to stdout, progress to stderr. Names are escaped, never markup."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

from kgdb.utils import progress
from kgdb.utils.control_characters import escape_text as escape_text

IRI_PATTERN = re.compile(r"\w+://\S+?([/#][^/#\s]+/?)")
# The interval between progress lines when stderr is not a terminal.
LOG_INTERVAL_SECONDS = 10
# Lists longer than this, such as vectors, are truncated in tables.
MAX_LIST_ITEMS = 6


def escape_line(text: str) -> str:
    """Like `escape_text`, but escape newlines too."""
    return escape_text(text).replace("\n", "\\n")


def print_text(text: str = "") -> None:
    """Print escaped `text` to stdout."""
    print(escape_text(text))


def print_paragraph(text: str) -> None:
    """Print `text` wrapped to the terminal's width, at most 100 columns."""
    import shutil
    import textwrap

    print_text(textwrap.fill(text, min(shutil.get_terminal_size().columns, 100)))


def print_json(document: object) -> None:
    """Print `document` on one line. Values without a JSON type, such as paths, become strings."""
    print(json.dumps(document, default=str))


def print_rows(rows: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    """Print `rows` as JSON if `as_json`, and as a table otherwise."""
    (print_json if as_json else print_table)(rows)


def print_result(document: object, text: str, as_json: bool) -> None:
    """Print `document` as JSON if `as_json`, otherwise `text`."""
    if as_json:
        print_json(document)
    else:
        print_text(text)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Print aligned columns. Text is never truncated, so that any id can be copied."""
    from rich.cells import cell_len

    if not rows:
        print_text("No rows.")
        return
    columns = []
    for key in rows[0]:
        cells = [_format_cell(key), *(_format_cell(row[key]) for row in rows)]
        width = max(map(cell_len, cells))
        is_numeric = any(type(row[key]) in (int, float) for row in rows)
        padded = [(" " * (width - cell_len(cell)), cell) for cell in cells]
        columns.append(
            [padding + cell if is_numeric else cell + padding for padding, cell in padded]
        )
    print("\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def _format_cell(value: object) -> str:
    """Format `value` as escaped text: floats with 3 decimals, long lists truncated."""
    if isinstance(value, float):
        return f"{value:z.3f}"
    if isinstance(value, list):
        overflow = [f"... ({len(value)} in all)"] if len(value) > MAX_LIST_ITEMS else []
        return f"[{', '.join([*map(_format_cell, value[:MAX_LIST_ITEMS]), *overflow])}]"
    if isinstance(value, dict):
        entries = (f"{_format_cell(key)}: {_format_cell(item)}" for key, item in value.items())
        return f"{{{', '.join(entries)}}}"
    return "" if value is None else escape_line(str(value))


def format_labelled_id(id: str, label: str | None) -> str:
    """Return "label (id)", or only `id` if the label adds no information."""
    # Many labels differ from the id only in punctuation, and would double a table's width.
    if not label or re.findall(r"[^\W_]+", label) == re.findall(r"[^\W_]+", id):
        return id
    return f"{label} ({id})"


def _abbreviate_iris(ids: set[str]) -> dict[str, str]:
    """Map each IRI to its last segment, where that is unique. Commands accept this form too."""
    from kgdb.graph.name_index import TRUNCATION_MARKER

    suffixes = {id: match[1] for id in ids if (match := IRI_PATTERN.fullmatch(id))}
    suffix_counts = Counter(suffixes.values())
    return {
        id: TRUNCATION_MARKER + suffix
        for id, suffix in suffixes.items()
        if suffix_counts[suffix] == 1
    }


def print_link_table(links: Sequence[Mapping[str, Any]]) -> None:
    """Print links with their scores, labels, abbreviated IRIs and any caveats."""
    has_caveats = any(link.get("caveat") for link in links)
    abbreviations = _abbreviate_iris({link[side] for link in links for side in ("head", "tail")})

    def format_name(link: Mapping[str, Any], column: str) -> str:
        """Return the label and the abbreviated id of `link[column]`."""
        id, label = link[column], link.get(f"{column}_label")
        # A relation of RDF is labelled with its local name, which its id shows already.
        return format_labelled_id(
            abbreviations.get(id, id), None if id.partition(":")[2] == label else label
        )

    print_table(
        [
            {
                key: link[key]
                for key in ("suspicion", "probability", "score", "known")
                if key in link
            }
            | {column: format_name(link, column) for column in ("head", "relation", "tail")}
            | ({"caveat": link["caveat"]} if has_caveats else {})
            for link in links
        ]
    )


@contextmanager
def show_progress() -> Iterator[None]:
    """Render progress events on stderr: bars on a terminal, otherwise log lines."""
    with progress.use_listener(_ProgressBars() if sys.stderr.isatty() else _ProgressLog()):
        yield


class _ProgressLog:
    """Prints every note, and the state of a task at most every `LOG_INTERVAL_SECONDS`."""

    def __init__(self) -> None:
        self._last_write_time = monotonic()

    def __call__(self, event: progress.Note | progress.Task) -> None:
        if isinstance(event, progress.Note):
            line = event.text
        elif event.finished or monotonic() - self._last_write_time < LOG_INTERVAL_SECONDS:
            return
        else:
            percentage = f"{min(event.done / event.total, 1):.0%}" if event.total else ""
            line = " ".join(filter(None, [f"{event.title}:", percentage, event.detail])).rstrip(":")
        self._last_write_time = monotonic()
        print(escape_text(line), file=sys.stderr)


class _ProgressBars:
    """Draws only while a task runs, which leaves the terminal free for results and prompts."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task_ids: dict[progress.Task, Any] = {}

    def __call__(self, event: progress.Note | progress.Task) -> None:
        if isinstance(event, progress.Note):
            self._progress.console.out(escape_text(event.text), highlight=False)
        elif event.finished:
            self._progress.remove_task(self._task_ids.pop(event))
            if not self._task_ids:
                self._progress.stop()
        elif event in self._task_ids:
            state: dict[str, Any] = {"total": event.total, "completed": event.done}
            self._progress.update(self._task_ids[event], **state, detail=escape_line(event.detail))
        else:
            title = escape_line(event.title)
            self._task_ids[event] = self._progress.add_task(title, total=event.total, detail="")
            self._progress.start()

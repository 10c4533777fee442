"""Compare each model with its published filtered Hits@10, MRR or classification accuracy.

python benchmarks/literature.py [--seconds 60] [--short] [--again] [MODEL[:SOURCE[:paper]] ...]
python benchmarks/literature.py --table

Results accumulate in literature.csv. Several processes may share the work.
"""

import argparse
import csv
import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock, Timeout

import kgdb
from kgdb import models
from kgdb.comparison import published, runs
from kgdb.utils import paths

RESULTS = Path(__file__).resolve().with_suffix(".csv")
OLDER_DATASETS = {"wn18": "hits@10", "fb15k": "hits@10", "wn11": "accuracy", "fb13": "accuracy"}
NEWER_DATASETS = {"fb15k-237": "mrr", "wn18rr": "mrr"}
METRICS = OLDER_DATASETS | NEWER_DATASETS
# These came after the older sets were found to leak.
NEWER_MODELS = ("conve", "interacte", "convtranse", "convkb", "capse", "sacn", "rgcn")
PAPER_MODELS = ("transe", "transh", "transr")
# Maximum absolute difference between a paper recipe's result and the paper's or KB2E's.
PAPER_TOLERANCE = 0.02
HEADINGS = (
    "| Model | Set | Metric | Ours | Tied | Theirs | Points | Seconds | Threads | Epochs | Dim "
    "| Source |"
)

Row = dict[str, str]


class Cell(NamedTuple):
    model: str
    source: str
    recipe: str = "tuned"

    @classmethod
    def from_row(cls, row: Row) -> "Cell":
        return cls(*(row[field] for field in cls._fields))

    def __str__(self) -> str:
        return ":".join(self).removesuffix(":tuned")

    def target(self, value: float) -> published.PublishedResult | None:
        key = self.model, self.source, METRICS[self.source]
        if self.recipe == "tuned":
            return published.get_target_result(*key)
        originals = [
            result
            for result in published.get_comparable_results(*key)
            if result.trust == "paper" or "KB2E" in result.source
        ]
        return min(originals, key=lambda result: abs(result.value - value), default=None)


def cells_of(model: str) -> list[Cell]:
    if models.get_model_class(model).hierarchical:
        return []
    datasets = NEWER_DATASETS if model in NEWER_MODELS else OLDER_DATASETS
    sources = [
        source
        for source in datasets
        if published.get_target_result(model, source, datasets[source])
    ]
    paper = [Cell(model, "wn18", "paper")] if model in PAPER_MODELS else []
    return [Cell(model, source) for source in sources or list(datasets)[:1]] + paper


def select_cells(patterns: list[str]) -> list[Cell]:
    cells = []
    for pattern in patterns or models.MODELS:
        name, *rest = pattern.lower().split(":")
        model = models.get_model_class(name).name()
        if rest and (rest[0] not in METRICS or rest[1:] not in ([], ["paper"])):
            sys.exit(f"Write MODEL[:SOURCE[:paper]] with {', '.join(METRICS)}, not {pattern!r}.")
        cells += [Cell(model, *rest)] if rest else cells_of(model)
    return list(dict.fromkeys(cells))


def lock(name: str, timeout: float = -1) -> FileLock:
    """Return a file lock, which the system releases if its process is killed."""
    digest = hashlib.sha256(f"{RESULTS}:{name}".encode()).hexdigest()[:16]
    return FileLock(paths.get_cache_directory() / "literature" / f"{digest}.lock", timeout=timeout)


def read() -> list[Row]:
    with lock("results"):
        text = RESULTS.read_text(encoding="utf-8") if RESULTS.exists() else ""
    return list(csv.DictReader(text.splitlines()))


def append_row(row: Row) -> None:
    with lock("results"), RESULTS.open("a", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def get_latest_rows(rows: list[Row]) -> dict[Cell, Row]:
    return {Cell.from_row(row): row for row in rows}


def compute_gap(row: Row) -> float:
    """Return 0 if the target is met, else the signed gap (positive only for paper recipes)."""
    if not row["target"]:
        return 0
    gap = round(float(row["figure"]) - float(row["target"]), 4)
    if row["recipe"] == "paper":
        return gap if abs(gap) > PAPER_TOLERANCE else 0
    return min(gap, 0)


def format_verdict(row: Row) -> str:
    if gap := compute_gap(row):
        return f"**{100 * abs(gap):.2f} {'short' if gap < 0 else 'over'}**"
    return "met" if row["target"] else ""


load_graph = cache(kgdb.load)


def measure(cell: Cell, seconds: float) -> Row:
    metric = METRICS[cell.source]
    goal = "classification" if metric == "accuracy" else "links"
    settings = {"time": seconds, "recipe": cell.recipe, "goal": goal}
    run = runs.train_and_evaluate(
        load_graph(cell.source), cell.model, settings, computes_ranks=goal == "links"
    )
    value = run.get_metric(metric)
    assert value is not None
    target = cell.target(value)
    return cell._asdict() | {
        "budget": f"{seconds:g}",
        "threads": str(torch.get_num_threads()),
        "seconds": f"{run.history.seconds:.1f}",
        "epochs": f"{run.history.epochs:.1f}",
        "dim": "" if run.vectors is None else str(run.settings["dim"]),
        "figure": f"{value:.4f}",
        "sample": str(run.sample_size or ""),
        "ties": f"{run.ranking['ties']['share']:.4f}" if run.ranking else "",
        "target": f"{target.value:g}" if target else "",
        "target_source": target.source if target else "",
    }


def fill(cells: list[Cell], seconds: float, *, short: bool, again: bool) -> list[Cell]:
    """Run the pending cells that no other process has locked. Return the cells that failed."""
    ignored_count, failed = len(read()) if again else 0, []

    def is_due(cell: Cell) -> bool:
        rows = read()
        done = {
            Cell.from_row(row) for row in rows[ignored_count:] if float(row["budget"]) == seconds
        }
        last = get_latest_rows(rows).get(cell)
        return cell not in done and (not short or (last is not None and compute_gap(last) < 0))

    for cell in cells:
        try:
            with lock(f"{cell} {seconds:g}", timeout=0):
                if is_due(cell):
                    row = measure(cell, seconds)
                    append_row(row)
                    print(format_row(row), flush=True)
        except Timeout:
            continue
        except Exception as error:
            failed.append(cell)
            print(f"{cell} failed. {runs.describe_error(error)}", file=sys.stderr, flush=True)
    return failed


def format_row(row: Row) -> str:
    columns = [
        row["model"] + " (paper recipe)" * (row["recipe"] == "paper"),
        row["source"],
        METRICS[row["source"]],
        row["figure"] + (f" (sample of {int(row['sample']):,})" if row["sample"] else ""),
        f"{float(row['ties']):.1%}" if row["ties"] else "",
        row["target"],
        format_verdict(row),
        f"{float(row['seconds']):.0f} of {row['budget']}",
        *(row[key] for key in ("threads", "epochs", "dim", "target_source")),
    ]
    return f"| {' | '.join(columns)} |"


def table(rows: list[Row]) -> str:
    """Format each cell's latest run. Taking the best run would select on the test split."""
    by_cell = get_latest_rows(rows)
    order = sorted(by_cell, key=lambda cell: (list(METRICS).index(cell.source), cell))
    header = [HEADINGS, "|---" * HEADINGS.count(" |") + "|"]
    return "\n".join(header + [format_row(by_cell[cell]) for cell in order])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cells", nargs="*", metavar="MODEL[:SOURCE[:paper]]")
    parser.add_argument("--seconds", type=float, default=60, help="the budget of each run")
    parser.add_argument("--short", action="store_true", help="only cells under their target")
    parser.add_argument("--again", action="store_true", help="redo cells that have a result")
    parser.add_argument("--table", action="store_true", help="print Markdown and run nothing")
    options = parser.parse_args()
    if options.table:
        print(table(read()))
        return
    try:
        cells = select_cells(options.cells)
    except kgdb.KgdbError as error:
        sys.exit(str(error))
    if failed := fill(cells, options.seconds, short=options.short, again=options.again):
        sys.exit(f"Failed: {' '.join(map(str, failed))}")


if __name__ == "__main__":
    main()

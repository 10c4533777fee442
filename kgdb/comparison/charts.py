"""The comparison report's plots and the reliability diagram, as SVG with text elements."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from kgdb.comparison.offsets import OffsetProjection
from kgdb.comparison.results import ModelComparison, get_publication_year
from kgdb.comparison.runs import ModelRun
from kgdb.errors import InputError

PRIMARY_COLOR, ACCENT_COLOR = "#1f66b3", "#c8611a"
LIGHT_GREY, DARK_GREY = "#d3d9e0", "#5b6673"
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": LIGHT_GREY,
    "axes.labelcolor": DARK_GREY,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": DARK_GREY,
    "ytick.color": DARK_GREY,
    "legend.frameon": False,
}
# With more models than this, the tick labels are rotated to fit.
MAX_HORIZONTAL_LABELS = 12
MAX_LABEL_LENGTH = 16


@contextmanager
def _use_style() -> Iterator[None]:
    """Apply `STYLE` to matplotlib within the block, and suppress missing-glyph warnings."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # The browser renders the text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@_use_style()
def render_svg(size: tuple[float, float], draw: Callable[[Axes], None]) -> Markup:
    """Call `draw` on the axes of a figure of `size` inches, and return its `<svg>` element."""
    figure, buffer = Figure(size, layout="constrained"), io.StringIO()
    draw(figure.subplots())
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=metadata)
    document = buffer.getvalue()
    return Markup(document[document.index("<svg") :])


def plot_metric_by_year(comparison: ModelComparison, metric: str) -> Markup:
    """Plot `metric` for each model by publication year, with published results and baseline."""
    runs = sorted(
        comparison.runs, key=lambda run: (get_publication_year(run.model) or 9999, run.model)
    )
    results = [comparison.get_published_result(run.model, metric) for run in runs]
    published_values = {index: result.value for index, result in enumerate(results) if result}
    is_rotated = len(runs) > MAX_HORIZONTAL_LABELS
    separator = " " if is_rotated else "\n"
    names = [
        f"{run.model}{separator}{get_publication_year(run.model) or ''}".strip() for run in runs
    ]
    values: list[Any] = [run.get_metric(metric) for run in runs]

    def draw(axes: Axes) -> None:
        axes.plot(values, "o-", color=PRIMARY_COLOR, linewidth=1, label="kgdb", zorder=3)
        if published_values:
            marker_style: dict[str, Any] = {
                "color": ACCENT_COLOR,
                "markerfacecolor": "none",
                "markersize": 7,
            }
            axes.plot(
                list(published_values),
                list(published_values.values()),
                "D",
                label="published",
                **marker_style,
            )
        axes.axhline(comparison.popularity[metric], color=DARK_GREY, ls=":", label="popularity")
        rotation: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(runs)), names, **rotation if is_rotated else {})
        axes.set_xlim(-0.5, len(runs) - 0.5)
        if metric == "mr":
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(axis="y")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)

    return render_svg((10, 3 if is_rotated else 2.5), draw)


def plot_learning_curve(run: ModelRun, all_runs: Sequence[ModelRun]) -> Markup:
    """Plot the validation metric of `run` over time, with the rest of `all_runs` in grey."""

    def draw(axes: Axes) -> None:
        for other in all_runs:
            seconds, values = ([point[i] for point in other.history.curve] for i in (1, 2))
            if other is run:
                axes.plot(seconds, values, ".-", color=PRIMARY_COLOR, markersize=4, zorder=3)
            else:
                axes.plot(seconds, values, color=LIGHT_GREY, linewidth=0.8)
        metric = "MRR" if run.settings["goal"] == "links" else "accuracy"
        axes.set(xlabel="seconds", ylabel=f"validation {metric}", xlim=(0, None))

    return render_svg((2.5, 1.8), draw)


def plot_offsets(projection: OffsetProjection) -> Markup:
    """Draw the projected offsets as a scatter plot, and annotate the labelled points."""
    x, y = projection.points.T
    x_center = (x.min() + x.max()) / 2

    def draw(axes: Axes) -> None:
        axes.plot(x, y, "o", color=PRIMARY_COLOR, markersize=3.5, alpha=0.45, markeredgewidth=0)
        for index, entity_labels in projection.labels.items():
            point = x[index], y[index]
            on_right = point[0] > x_center
            axes.plot(*point, "o", color=ACCENT_COLOR, markersize=4.5)
            axes.annotate(
                " → ".join(map(_truncate_label, entity_labels)),
                point,
                xytext=(-5 if on_right else 5, 0),
                textcoords="offset points",
                ha="right" if on_right else "left",
                va="center",
                fontsize=7,
                bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
                in_layout=False,
            )
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(True)

    return render_svg((3.4, 2.6), draw)


def _truncate_label(name: str) -> str:
    """Collapse whitespace, and shorten to `MAX_LABEL_LENGTH` characters with an ellipsis."""
    line = " ".join(name.split())
    return line if len(line) <= MAX_LABEL_LENGTH else f"{line[: MAX_LABEL_LENGTH - 1]}…"


def write_reliability_plot(curves: Mapping[str, Sequence[Mapping[str, float]]], path: Path) -> None:
    """Write a reliability diagram as SVG.

    Args:
        curves: By legend label, one row per bin with `probability`, `true_share` and `links`.
        path: The output file.

    Raises:
        InputError: If `path` does not end in .svg or cannot be written.
    """

    def draw(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=DARK_GREY, ls=":")
        for name, rows in curves.items():
            predicted, observed = (
                [row[key] for row in rows] for key in ("probability", "true_share")
            )
            axes.plot(predicted, observed, "o-", markersize=4, label=name)
            for row in rows if len(curves) == 1 else ():
                label, point = f"{row['links']:,}", (row["probability"], row["true_share"])
                axes.annotate(label, point, (5, -8), textcoords="offset points", fontsize=7)
        axes.set(xlabel="stated probability", ylabel="share of links that are true")
        axes.legend(loc="upper left")

    if path.suffix.lower() != ".svg":
        raise InputError(f"The plot is SVG, so its path must end in .svg, got {path}.")
    try:
        path.write_text(render_svg((4.2, 4), draw), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error

"""The `review` and `recalibrate` commands."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kgdb.cli import display, options
from kgdb.utils import progress

if TYPE_CHECKING:
    from kgdb.api.predictor import Predictor
    from kgdb.inference.reviews.recalibration import ReviewReport


@display.show_progress()
def sample_links(
    model_directory: options.ModelDirectory,
    size: Annotated[int, Option(min=1, help="The number of links to review")] = 50,
    n: Annotated[
        int | None, Option("-n", min=1, help="Sample from this many best links [default: 1000]")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the sample")] = 0,
    time: options.SearchTime = None,
    out: options.TableOutput = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Draw a sample of the best links, whose verdicts measure the real precision."""
    with _edit_saved_model(model_directory, device) as model:
        sample = model.sample_links(size, n=n, seed=seed, time=time, out=out)
    if as_json:
        display.print_json(sample.to_dicts())
    elif not out:
        display.print_link_table(sample.to_dicts())
    if out:
        command = shlex.join(["kgdb", "recalibrate", model_directory, str(out)])
        progress.note(
            f"Wrote {len(sample):,} links to {out}. Write yes or no in its column verdict, and "
            f"then run:\n  {command}"
        )
    else:
        progress.note(
            "Add --out sample.xlsx for a spreadsheet of these links, with reasons and a column "
            "for verdicts. Or accept and reject them in Neo4j. Then run `kgdb recalibrate`."
        )


@display.show_progress()
def recalibrate_model(
    model_directory: options.ModelDirectory,
    verdicts: Annotated[
        str,
        Argument(
            metavar="VERDICTS",
            help="The file from `review` with its verdicts, or the address of a Neo4j with reviews",
        ),
    ],
    graph: options.GraphName = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Measure the precision from the verdicts on a sample, and correct the probabilities."""
    with _edit_saved_model(model_directory, device) as model:
        report = model.recalibrate(verdicts, graph=graph)
    if as_json:
        display.print_json(asdict(report))
        return
    _print_report(report)
    if not report.new_verdicts:
        display.print_text("The model already had these verdicts. It is as it was.")
    elif report.estimates[0].stated is None:
        display.print_text("Saved the verdicts.")
    else:
        command = shlex.join(["kgdb", "publish", model_directory])
        display.print_text(
            f"Saved. Publish again to update the probabilities in Neo4j:\n  {command}"
        )


@contextmanager
def _edit_saved_model(model_directory: str, device: str | None) -> Iterator["Predictor"]:
    """Yield the model under its write lock, and then save it if its calibrator has changed."""
    from kgdb.api.predictor import Predictor
    from kgdb.serialization import model_directories, storage
    from kgdb.utils.device import resolve_device

    directory = model_directories.find_model_directory(model_directory)
    with model_directories.get_write_lock(directory):
        model_directories.check_not_training(directory)
        # `kgdb.open` would give a model without a name that of its directory.
        model = Predictor(storage.load_model(directory, resolve_device(device)))
        calibrator = model.trained_model.calibrator
        yield model
        if model.trained_model.calibrator != calibrator:
            model.save(directory)


def _print_report(report: "ReviewReport") -> None:
    """Print the table of precisions, the caveats that apply to it, and the note."""
    display.print_table(
        [
            {
                "best": row.best,
                "verdicts": row.verdicts,
                "precision": row.precision,
                "95% interval": "needs more verdicts"
                if row.precision is None
                else f"{row.low:.2f} to {row.high:.2f}",
                "stated": row.stated,
                "recalibrated": row.recalibrated,
            }
            for row in report.estimates
        ]
    )
    if report.unanswered_links:
        display.print_paragraph(
            f"{report.unanswered_links:,} sampled links have no verdict. The estimates assume that "
            "those are true as often as the others."
        )
    display.print_paragraph(report.probability_note)

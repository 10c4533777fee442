"""The `evaluate` command."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import kgdb
from kgdb.cli import display, options, reports
from kgdb.errors import InputError
from kgdb.utils import progress


class EvaluationProtocol(StrEnum):
    """The values of --protocol."""

    LINKS = "links"
    RELATIONS = "relations"
    CLASSIFICATION = "classification"
    EXTRACTION = "extraction"
    PROBABILITIES = "probabilities"


PROTOCOL_OPTIONS = {
    EvaluationProtocol.LINKS: ("relation", "hits", "types", "sample", "seed"),
    EvaluationProtocol.RELATIONS: ("relation", "hits", "sample", "seed"),
    EvaluationProtocol.CLASSIFICATION: ("relation", "seed"),
    EvaluationProtocol.EXTRACTION: ("candidates", "top", "out", "seed"),
    EvaluationProtocol.PROBABILITIES: ("plot",),
}
CURVE_COLUMNS = {"method", "precision", "recall"}


@display.show_progress()
def evaluate_model(
    model_directory: options.ModelDirectory,
    protocol: Annotated[
        EvaluationProtocol | None,
        Option(help="The evaluation protocol [default: links, or extraction with --candidates]"),
    ] = None,
    relation: options.Relation = None,
    hits: Annotated[
        list[int] | None, Option(min=1, metavar="K", help="Add Hits@K; may be repeated")
    ] = None,
    types: Annotated[bool, Option("--types", help="Add type-constrained ranking")] = False,
    sample: Annotated[
        int | None, Option(min=1, help="Evaluate a sample of this many test triples")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, help="Seed of the sample or of other random draws [default: 0]")
    ] = None,
    candidates: Annotated[
        Path | None, Option(help="A text extractor's table: head, relation, tail and score")
    ] = None,
    top: Annotated[
        int | None,
        Option(
            min=1,
            help="The number of top relations of a pair that get extraction's bonus [default: 10]",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(help="Write extraction's curves to a .csv, .tsv, .xlsx or .parquet file"),
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Write the reliability diagram to an .svg file")
    ] = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Evaluate a model on held-out triples."""
    default_protocol = EvaluationProtocol.PROBABILITIES if plot else EvaluationProtocol.LINKS
    protocol = protocol or (EvaluationProtocol.EXTRACTION if candidates else default_protocol)
    keywords = _select_options(
        protocol,
        relation=relation,
        hits=hits or None,
        types=types or None,
        sample=sample,
        seed=seed,
        candidates=candidates,
        top=top,
        out=out,
        plot=plot,
    )
    if protocol is EvaluationProtocol.PROBABILITIES:
        _report_reliability(model_directory, device, plot, as_json)
        return
    if protocol is EvaluationProtocol.EXTRACTION:
        report, print_report = (
            _evaluate_extraction(model_directory, device, **keywords),
            reports.print_extraction,
        )
    elif protocol is EvaluationProtocol.CLASSIFICATION:
        report = kgdb.open(model_directory, device=device).evaluate_classification(**keywords)
        print_report = reports.print_classification
        if seed is not None and {report["negatives"], report["validation_negatives"]} == {"source"}:
            raise InputError("The source has its own false triples, so none is drawn. Drop --seed.")
    else:
        model = kgdb.open(model_directory, device=device)
        if protocol is EvaluationProtocol.RELATIONS:
            report, print_report = (
                model.evaluate_relations(**keywords),
                reports.print_relation_prediction,
            )
        else:
            report, print_report = model.evaluate(**keywords), reports.print_link_prediction
        if seed is not None and sample is None and not report["sampled_from"]:
            raise _create_unused_seed_error()
    (display.print_json if as_json else print_report)(report)


def _select_options(protocol: EvaluationProtocol, **keywords: Any) -> dict[str, Any]:
    """Return the options that are not None. Raise `InputError` if `protocol` does not take one."""
    selected = {name: value for name, value in keywords.items() if value is not None}
    for name in selected:
        if name not in PROTOCOL_OPTIONS[protocol]:
            protocols = " or ".join(
                other for other, names in PROTOCOL_OPTIONS.items() if name in names
            )
            raise InputError(
                f"--{name} does not apply to the protocol {protocol}. "
                f"Drop it, or give --protocol {protocols}."
            )
    return selected


def _create_unused_seed_error() -> InputError:
    return InputError("Every test fact is used, so none is drawn. Add --sample, or drop --seed.")


def _report_reliability(
    model_directory: str, device: str | None, plot: Path | None, as_json: bool
) -> None:
    """Print the model's calibration table, and write its SVG chart to `plot` if given.

    With `as_json`, the table and the model's probability note are printed as JSON.
    """
    model = kgdb.open(model_directory, device=device)
    if plot:
        from kgdb.pipeline.outputs import check_output, has_marker, list_model_inputs

        is_plot = partial(has_marker, marker=b"<svg")
        check_output(
            plot,
            list_model_inputs(model.trained_model, model_directory),
            is_previous_output=is_plot,
        )
    rows = model.reliability().to_dicts()
    if plot:
        from kgdb.comparison.charts import write_reliability_plot

        write_reliability_plot({"estimated from held-out facts": rows}, plot)
    if as_json:
        display.print_json({"note": model.probability_note, "ranges": rows})
    else:
        display.print_table(rows)
        display.print_paragraph(model.probability_note)


def _evaluate_extraction(
    model_directory: str,
    device: str | None,
    candidates: Path | None = None,
    out: Path | None = None,
    **keywords: int,
) -> dict[str, Any]:
    """Return the extraction report for `candidates`, and write its curves to `out` if given."""
    from kgdb.formats.tabular.writers import write_table
    from kgdb.pipeline.outputs import check_table_output, list_model_inputs

    if candidates is None:
        raise InputError("Extraction needs a text extractor's scores. Give --candidates FILE.")
    model = kgdb.open(model_directory, device=device)
    if out:
        inputs = [candidates, *list_model_inputs(model.trained_model, model_directory)]
        check_table_output(out, inputs, is_output_header=CURVE_COLUMNS.issubset)
    report = model.evaluate_extraction(candidates, **keywords)
    if out:
        write_table(report["curves"], out)
        progress.note(f"Wrote the curves to {out}.")
    del report["scores"]
    return report | {"curves": report["curves"].to_dicts()}

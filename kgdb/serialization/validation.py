"""Validates the contents of a model directory, since kernels and LightGBM check no index.

Checksums detect only accidental damage: whoever edits a file can recompute its checksum.
Every check raises `ValueError`.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, StrictBool, TypeAdapter, ValidationError

from kgdb.graph import SPLITS, Graph
from kgdb.inference.calibration.answer_shares import MAX_PARAMETER, QUERY_CLASS_COUNT
from kgdb.inference.calibration.boosting import FOLD_COUNT
from kgdb.inference.calibration.calibrator import Calibrator
from kgdb.inference.calibration.link_evidence import RATE_FEATURES
from kgdb.inference.calibration.review_record import ReviewRecord
from kgdb.inference.calibration.trees import BoostedTrees
from kgdb.inference.link_features import LINK_FEATURES
from kgdb.inference.structure.strata import QUERY_FEATURES

_NUMBERS = r"[-+.\deinfa ]*"
_HEADER = re.compile(
    r"tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nlabel_index=0\n"
    r"max_feature_idx=(?P<last>\d{1,4})\nobjective=binary sigmoid:1\n",
    re.ASCII,
)
_TREE = re.compile(
    r"Tree=\d{1,6}\nnum_leaves=(?P<leaf_count>[1-9]\d{0,3})\nnum_cat=0\n"
    rf"split_feature=(?P<split_feature>[\d ]*)\nsplit_gain={_NUMBERS}\n"
    rf"threshold=(?P<threshold>{_NUMBERS})\ndecision_type=(?P<decision_type>[\d ]*)\n"
    r"left_child=(?P<left_child>[-\d ]*)\nright_child=(?P<right_child>[-\d ]*)\n"
    rf"leaf_value=(?P<leaf_value>{_NUMBERS})\n",
    re.ASCII,
)
# The decision types of numerical splits, by their handling of NaN. Odd ones are categorical.
_NUMERICAL_DECISION_TYPES = {0, 2, 4, 6, 8, 10}
_END_MARKER = "end of trees\n"

_Count = Annotated[int, Field(strict=True, ge=0)]
_Precision = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
_Backtest = TypedDict(
    "_Backtest",
    {
        "held_out": _Count,
        "precision@100": dict[str, _Precision],
        "precision@1000": dict[str, _Precision],
        "by_relation": dict[str, dict[str, Any]],
        "predates_update": NotRequired[StrictBool],
    },
)


def require(condition: object, message: str) -> None:
    """Raise `ValueError(message)` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def validate_type[T](expected_type: type[T], value: object) -> T:
    """Convert a decoded JSON `value` to `expected_type`, validating it with pydantic."""
    return TypeAdapter(expected_type).validate_python(value)


def validate_graph(graph: Graph, split: NDArray[np.int8]) -> None:
    """Validate the names, triples and node properties of `graph`, and the `split` of training."""
    for names in (graph.entity_names, graph.relation_names):
        require(isinstance(names.ids, list), "names must be a list")
        require(set(map(type, names.ids)) == {str}, "names must be strings")
        require(names.id_series.n_unique() == len(names.ids), "names must be unique")
        require(set(map(type, names.labels.values())) <= {str}, "labels must be strings")
    metadata = [graph.name, graph.origin, graph.locator, *graph.prefixes.values()]
    require(set(map(type, metadata)) == {str}, "the graph's metadata must be strings")
    require(graph.negatives.keys() <= set(SPLITS), "negative triples have an unknown split")
    sizes = len(graph.entities), len(graph.relations), len(graph.entities)
    for triples in (graph.triples, graph.accepted, graph.rejected, *graph.negatives.values()):
        require(
            triples.dtype == np.int32 and triples.shape[1:] == (3,),
            f"triples must be int32 with shape (n, 3), got {triples.dtype} with {triples.shape}",
        )
        for ids, size in zip(triples.T, sizes, strict=True):
            require(ids.view(np.uint32).max(initial=0) < size, f"ids must be in [0, {size})")
    require(_are_distinct(graph.triples, sizes), "triples must be unique")
    for codes in (split, split if graph.split is None else graph.split):
        require(
            codes.dtype == np.int8 and codes.shape == (len(graph.triples),),
            "a split must be int8 with one code per triple",
        )
        require(
            codes.min() == 0 and codes.max() < len(SPLITS),
            "a split code is unknown, or the training split is empty",
        )
    for frame in (graph.attributes, graph.types):
        ids = frame["entity"]
        require(
            not any(frame.null_count().row(0))
            and ids.is_sorted()
            and ids.is_between(0, sizes[0] - 1).all(),
            "attributes and types must be non-null and sorted by a valid entity id",
        )


def _are_distinct(triples: NDArray[np.int32], sizes: tuple[int, ...]) -> bool:
    """Return whether `triples` has no duplicate row. `sizes` bounds the ids of each column."""
    keys = triples[:, 0].astype(np.int64)
    for ids, size in zip(triples.T[1:], sizes[1:], strict=True):
        keys *= size
        keys += ids
    # The stable sort is linear on sorted input, which saved triples are.
    keys.sort(kind="stable")
    return not (keys[1:] == keys[:-1]).any()


def parse_calibrator(fields: Any) -> Calibrator:
    """Build a calibrator of any format from its decoded JSON `fields`, with sanitized trees."""
    if "classifiers" in fields:
        fields = _migrate_calibrator(fields)
    calibrator = validate_type(Calibrator, fields)
    rates, classifier = calibrator.link_rates, calibrator.classifier
    fractions = [calibrator.missing_fraction, *calibrator.missing_fractions.values()]
    numbers = [*rates.curve, rates.correction_weight, *fractions]
    numbers += [value for pair in calibrator.slot_discounts.values() for value in pair]
    require(
        0 <= (calibrator.reverse_rate or 0) < math.inf, "reverse_rate must be finite and at least 0"
    )
    for entry in calibrator.methods.values():
        numbers += [entry.intercept, entry.slope]
    require(all(map(math.isfinite, numbers)), "a calibrator's parameters must be finite")
    require(min(fractions) > 0, "a missing fraction must be positive")
    shares = np.array(calibrator.shares.parameters)
    require(
        len(shares) == QUERY_CLASS_COUNT and (abs(shares) <= MAX_PARAMETER).all(),
        "a calibrator's share parameters are out of range",
    )
    for row in calibrator.reliability:
        require(
            row.keys() >= {"probability", "true_share", "links"}, "a reliability bin lacks keys"
        )
    _validate_reviews(calibrator.reviews)
    if calibrator.backtest:
        _validate_backtest(calibrator.backtest)
    if classifier:
        require(
            len(classifier.trees.models) == FOLD_COUNT, f"there must be {FOLD_COUNT} classifiers"
        )
        require(
            0 <= classifier.missing_ratio < math.inf, "missing_ratio must be finite and at least 0"
        )
        classifier = replace(
            classifier, trees=_sanitize_trees(classifier.trees, len(LINK_FEATURES))
        )
    return replace(
        calibrator,
        query_rates=_sanitize_trees(calibrator.query_rates, len(QUERY_FEATURES)),
        link_rates=replace(
            rates, corrections=_sanitize_trees(rates.corrections, len(RATE_FEATURES))
        ),
        classifier=classifier,
        # The original rows, since pydantic has converted their integers to floats.
        reliability=fields.get("reliability", ()),
    )


def _validate_reviews(record: ReviewRecord) -> None:
    """Validate the adjustment, and the lengths, probabilities and indices of each sampled list."""
    require(
        all(map(math.isfinite, astuple(record.adjustment))) and record.adjustment.slope > 0,
        "the review adjustment must be finite, with a positive slope",
    )
    for entry in record.lists:
        require(
            len(entry.probabilities) == len(entry.caps) == len(entry.fills_slot)
            and all(0 <= value <= 1 for value in (*entry.probabilities, *entry.caps))
            and all(0 <= index < len(entry.caps) for index in entry.sampled_indices.values()),
            "a sampled list is malformed",
        )


def _validate_backtest(fields: Mapping[str, Any]) -> None:
    """Validate the entries of a stored backtest that reports read."""
    try:
        backtest = validate_type(_Backtest, fields)
        for row in backtest["by_relation"].values():
            require(
                row.keys() >= {"held_out", "model", "chance"}
                and isinstance(row.get("method"), str),
                "a relation in the backtest must have held_out, model, chance and method",
            )
            validate_type(dict[str, _Precision], row | {"method": 0})
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"]))
        raise ValueError(f"the backtest's {location} is invalid: {problem['msg']}") from error
    methods = backtest["precision@100"].keys()
    require(
        "kgdb" in methods and methods == backtest["precision@1000"].keys(),
        "the backtest's precisions must be of the same methods, including kgdb",
    )


def _migrate_calibrator(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the fields of formats 1 and 2, where classifiers alone give the probabilities."""
    models = fields["classifiers"]
    classifier = {"trees": {"models": models}, "missing_ratio": fields["missing_ratio"]}
    return {
        "note": fields["note"],
        "has_probabilities": bool(models),
        "reliability": fields.get("reliability", ()),
        "classifier": classifier if models else None,
    }


def _sanitize_trees(trees: BoostedTrees, feature_count: int) -> BoostedTrees:
    return BoostedTrees(tuple(_sanitize_model(text, feature_count) for text in trees.models))


def _sanitize_model(text: str, feature_count: int) -> str:
    """Rebuild a LightGBM model text from its validated fields. LightGBM's parser checks little."""
    header = _HEADER.match(text)
    if not header or int(header["last"]) != feature_count - 1:
        raise ValueError(f"a classifier must be binary with {feature_count} features")
    parts = [
        header[0],
        f"feature_names={' '.join(f'Column_{column}' for column in range(feature_count))}\n",
        f"feature_infos={' '.join(['none'] * feature_count)}\n\n",
    ]
    trees = list(_TREE.finditer(text))
    require(0 < len(trees) == text.count("\nTree=") and _END_MARKER in text, "a tree is truncated")
    for tree in trees:
        leaf_count = int(tree["leaf_count"])
        columns, decisions, left, right = (
            [int(number) for number in tree[key].split()]
            for key in ("split_feature", "decision_type", "left_child", "right_child")
        )
        thresholds, values = (
            [float(number) for number in tree[key].split()] for key in ("threshold", "leaf_value")
        )
        children = [(node, child) for side in (left, right) for node, child in enumerate(side)]
        require(
            len(columns) == len(decisions) == len(left) == len(right) == len(thresholds)
            and len(columns) == leaf_count - 1
            and len(values) == leaf_count
            and all(map(math.isfinite, values))
            and not any(map(math.isnan, thresholds))
            and max(columns, default=0) < feature_count
            and _NUMERICAL_DECISION_TYPES.issuperset(decisions)
            # A child is a leaf or a later node, so that every traversal terminates.
            and all(
                -leaf_count <= child < 0 or node < child < leaf_count - 1
                for node, child in children
            ),
            "a tree is malformed",
        )
        arrays: dict[str, Sequence[float]] = {
            "split_feature": columns,
            "split_gain": [0] * len(columns),
            "threshold": thresholds,
            "decision_type": decisions,
            "left_child": left,
            "right_child": right,
            "leaf_value": values,
        }
        parts += [f"Tree=0\nnum_leaves={leaf_count}\nnum_cat=0\n"]
        parts += [f"{key}={' '.join(map(repr, entries))}\n" for key, entries in arrays.items()]
        parts += ["\n\n"]
    return "".join([*parts, _END_MARKER])

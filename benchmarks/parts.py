"""The default pipeline's test MRR at a budget, and what each of its parts adds on validation.

python benchmarks/parts.py SOURCE MINUTES [--no-parts] [--out DIR]

MINUTES are those of a machine of 175 GFLOP/s. Each row fits the reranker anew on the same
shortlists, and ranks the validation triples that it was not fitted on.
"""

import sys
from dataclasses import replace
from time import perf_counter
from unittest.mock import patch

import numpy as np
import torch
from harness import measure_matmul_flops
from shortlist_graph_network import compare_with_graph_network

import kgdb
from kgdb.inference.features.embeddings import EMBEDDING_CANDIDATE_COUNT
from kgdb.inference.reranker import RerankerExamples, evaluate_reranker, fit_reranker
from kgdb.pipeline.ensemble import EnsembleBuilder

# The prefixes of the feature names that each ablation sets to zero.
ABLATED_PREFIXES = {
    "without path rules": ("rules.top_confidence", "rules.path."),
    "without their learned weights": ("rules.path.weight_sum",),
    "without rules with constants": ("rules.top_confidence", "rules.constant."),
    "without nearness": ("rules.proximity.",),
}


def train_and_record(source, seconds):
    """Return the model, its fitting and selection examples, and the inputs of all examples."""
    recorded, example_inputs, select_components, create_examples = (
        [],
        [],
        EnsembleBuilder.select_components,
        RerankerExamples.from_triples,
    )

    def record_selection(self, providers, *lists):
        recorded.extend(lists)
        return select_components(self, providers, *lists)

    def record_creation(builder, triples, *, is_fold):
        example_inputs.append((builder, triples, is_fold))
        return create_examples(builder, triples, is_fold=is_fold)

    with (
        patch.object(EnsembleBuilder, "select_components", record_selection),
        patch.object(RerankerExamples, create_examples.__name__, record_creation),
    ):
        return kgdb.train(source, time=seconds), *recorded, example_inputs


def zero_features(examples, prefixes):
    mask = torch.tensor([name.startswith(prefixes) for name in examples.feature_names])
    return replace(examples, features=examples.features.masked_fill(mask, 0))


def keep_embedding_candidates(examples):
    positions = torch.arange(examples.is_padding.shape[1])
    is_padding = examples.is_padding | (positions >= EMBEDDING_CANDIDATE_COUNT)
    return replace(examples, is_padding=is_padding, is_answer=examples.is_answer & ~is_padding)


def print_ablations(model, examples, selection_examples, example_inputs):
    directed_relation_count = 2 * len(model.relations)
    learns_validation = bool(examples.fold_flags.any()) or len(example_inputs) == 2
    selection_inputs = example_inputs[:1] if learns_validation else example_inputs[:2]
    queries = 2 * sum(len(triples) for _, triples, _ in selection_inputs)

    def compute_mrr(network, lists):
        return evaluate_reranker(network, lists)[0] * int(lists.is_answer.sum()) / queries

    def print_row(label, fitting_examples, scored_examples=selection_examples, omitted=()):
        names = tuple(name for name in examples.feature_names if not name.startswith(omitted))
        network = fit_reranker(fitting_examples, names, directed_relation_count, 0)
        print(f"  {label:38} {compute_mrr(network, scored_examples):.4f}", flush=True)

    print(f"  {len(examples):,} lists to fit, {queries:,} queries to check")
    print(f"  {'the embedding alone':38} {compute_mrr(None, selection_examples):.4f}")
    print_row("all parts", examples)
    print_row("without the second embedding", examples, omitted=("embedding1.",))
    for name, prefixes in ABLATED_PREFIXES.items():
        print_row(
            name, zero_features(examples, prefixes), zero_features(selection_examples, prefixes)
        )
    print_row(
        "without the rules' candidates",
        keep_embedding_candidates(examples),
        keep_embedding_candidates(selection_examples),
    )
    if learns_validation and examples.fold_flags.any():
        print_row("without cross-fitting", examples[np.flatnonzero(examples.fold_flags == 0)])
    elif not learns_validation:
        print_row(
            "with one fold of cross-fitting",
            examples[np.arange(len(examples) // len(example_inputs[2:]))],
        )
    both = compare_with_graph_network(
        [
            part
            for part in example_inputs
            if not any(part is selected for selected in selection_inputs)
        ],
        selection_inputs,
    )
    print(f"  {'on fewer lists; with a graph network':38} {both[0]:.4f}; {both[1]:.4f}")


if __name__ == "__main__":
    source, seconds = (
        kgdb.load(sys.argv[1]),
        round(60 * float(sys.argv[2]) * 175e9 / measure_matmul_flops()["torch.mm"]),
    )
    start_time = perf_counter()
    model, *lists = train_and_record(source, seconds)
    duration, metrics = perf_counter() - start_time, model.evaluate()
    print(
        f"{sys.argv[1]}: {duration:.0f} s of {seconds:.0f}, {len(lists[2]) - 2} folds, "
        f"{' + '.join(model.parts)}. Test MRR {metrics['mrr']:.4f}, "
        f"Hits@1 {metrics['hits@1']:.3f}, Hits@10 {metrics['hits@10']:.3f}",
        flush=True,
    )
    if "--out" in sys.argv:
        model.save(sys.argv[sys.argv.index("--out") + 1])
    if "--no-parts" not in sys.argv:
        print_ablations(model, *lists)

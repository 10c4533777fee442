"""Times one job in a peer toolkit and prints its rates as JSON. `speed.py` runs this file.

It runs in the peers' own environment, where kgdb is not installed. Start-up, loading and the
first pass are left out, which favours the peers.
"""

import json
import logging
import re
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

# The slow peers are timed for about this long, not to the end.
MAX_SECONDS = 4


def measure_rate(batches, function):
    """Return items per second, after one warmup batch."""
    batches = iter(batches)
    function(next(batches))
    start_time, items = perf_counter(), 0
    for batch in batches:
        function(batch)
        items += len(batch)
        if perf_counter() - start_time > MAX_SECONDS:
            break
    return items / (perf_counter() - start_time)


def create_biggraph_config(directory, dim, paths, all_negatives=False, **changes):
    from torchbiggraph.config import parse_config

    relation = {"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}
    return parse_config(
        {
            "entity_path": directory,
            "edge_paths": paths,
            "checkpoint_path": f"{directory}/model",
            "entities": {"all": {"num_partitions": 1}},
            "relations": [relation | {"all_negs": all_negatives}],
            "dynamic_relations": True,
            "dimension": dim,
            "global_emb": False,
            "comparator": "dot",
            "loss_fn": "softmax",
            "lr": 0.1,
            "eval_fraction": 0,
            "workers": torch.get_num_threads(),
            "hogwild_delay": 0,
        }
        | changes
    )


def biggraph_sample(splits, sizes, dim, negatives, from_batch, batch):
    """Time a sample of edges over the full tables by BigGraph's log, which excludes I/O."""
    from torchbiggraph.edgelist import EdgeList
    from torchbiggraph.entitylist import EntityList
    from torchbiggraph.graph_storages import EDGE_STORAGES, ENTITY_STORAGES, RELATION_TYPE_STORAGES
    from torchbiggraph.train import train

    lines, handler, logger = [], logging.Handler(), logging.getLogger("torchbiggraph")
    handler.emit = lambda record: lines.append(record.getMessage())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as directory:
        ENTITY_STORAGES.make_instance(directory).save_count("all", 0, sizes[0])
        RELATION_TYPE_STORAGES.make_instance(directory).save_count(sizes[1])
        for name, triples in splits.items():
            heads, relations, tails = torch.from_numpy(triples).long().T.contiguous()
            storage = EDGE_STORAGES.make_instance(f"{directory}/{name}")
            storage.prepare()
            ends = EntityList.from_tensor(heads), EntityList.from_tensor(tails)
            storage.save_edges(0, 0, EdgeList(*ends, relations))
        negative_counts = {"num_batch_negs": from_batch, "num_uniform_negs": negatives - from_batch}
        paths = [f"{directory}/warmup", f"{directory}/train"]
        train(create_biggraph_config(directory, dim, paths, batch_size=batch, **negative_counts))
    edges, seconds = re.findall(r"Processed (\d+) edges in ([\d.]+) s", "\n".join(lines))[-1]
    return {"train": int(edges) / float(seconds)}


def biggraph(splits, sizes, dim, negatives, from_batch):
    from torchbiggraph.converters.import_from_tsv import convert_input_data
    from torchbiggraph.eval import do_eval_and_report_stats
    from torchbiggraph.filtered_eval import FilteredRankingEvaluator
    from torchbiggraph.train import train_and_report_stats

    def time_second_pass(reports):
        timestamps = [perf_counter() for _ in reports]
        return timestamps[len(timestamps) // 2] - timestamps[0]

    with tempfile.TemporaryDirectory() as directory:
        edge_paths = {name: f"{directory}/{name}" for name in splits}
        config = partial(create_biggraph_config, directory, dim)
        files = [Path(directory, f"{name}.tsv") for name in splits]
        for file, triples in zip(files, splits.values(), strict=True):
            np.savetxt(file, triples, "%d", "\t")
        import_config = config(list(edge_paths.values()))
        columns = {"lhs_col": 0, "rel_col": 1, "rhs_col": 2, "dynamic_relations": True}
        convert_input_data(
            import_config.entities,
            import_config.relations,
            directory,
            import_config.edge_paths,
            files,
            **columns,
        )
        negative_counts = {"num_batch_negs": from_batch, "num_uniform_negs": negatives - from_batch}
        training = config(
            [edge_paths["train"]],
            num_epochs=2,
            batch_size=from_batch * round(1000 / from_batch),
            **negative_counts,
        )
        train_seconds = time_second_pass(train_and_report_stats(training))
        testing = config([edge_paths["test"]] * 2, all_negatives=True, num_uniform_negs=0)
        evaluator = FilteredRankingEvaluator(testing, list(edge_paths.values()))
        reports = do_eval_and_report_stats(testing, evaluator=evaluator)
        rank_seconds = time_second_pass(reports)
    return {
        "train": len(splits["train"]) / train_seconds,
        "rank": 2 * len(splits["test"]) / rank_seconds,
    }


def pykeen(splits, sizes, models, batches=None, device="cpu"):
    """Return each model's ranking rate, and its training rate if it has a batch size."""
    return {
        name: measure_pykeen_model(splits, sizes, *chosen, (batches or {}).get(name), device)
        for name, chosen in models.items()
    }


def measure_pykeen_model(splits, sizes, model, options, batch, device):
    """ConvE trains as its paper does: 1-N on inverse triples too, with Adam."""
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import model_resolver
    from pykeen.training import LCWATrainingLoop, SLCWATrainingLoop
    from pykeen.training.callbacks import TrainingCallback
    from pykeen.triples import CoreTriplesFactory

    train, valid, test = (torch.from_numpy(splits[s]).long() for s in ("train", "valid", "test"))
    one_to_all = model == "conve"
    factory = CoreTriplesFactory.create(train, *sizes, create_inverse_triples=one_to_all)
    base_options = {"loss": "bcewithlogits" if one_to_all else "marginranking", "random_seed": 0}
    instance = model_resolver.make(model, triples_factory=factory, **base_options, **options).to(
        device
    )

    def rank(triples, size=4):
        # Only the triples that can filter these queries, which spares PyKEEN indexing the rest.
        known = torch.cat([train, valid, test])
        is_relevant = torch.isin(known[:, 0], triples[:, 0]) | torch.isin(
            known[:, 2], triples[:, 2]
        )
        start_time = perf_counter()
        RankBasedEvaluator().evaluate(
            instance,
            triples,
            batch_size=1 if len(triples) < 32 else size,
            use_tqdm=False,
            device=instance.device,
            additional_filter_triples=[known[is_relevant]],
        )
        return 2 * len(triples) / (perf_counter() - start_time)

    def fit(steps):
        triples = train[torch.randperm(len(train))[: steps * batch]]
        sample_factory = CoreTriplesFactory.create(
            triples, *sizes, create_inverse_triples=one_to_all
        )
        loop = (LCWATrainingLoop if one_to_all else SLCWATrainingLoop)(
            model=instance,
            triples_factory=sample_factory,
            optimizer="adam" if one_to_all else "sgd",
            optimizer_kwargs={"lr": 0.001 if one_to_all else 0.01},
            automatic_memory_optimization=False,
        )
        # Only the batches are timed, not the set-up around them.
        timestamps = []
        clock = type(
            "Clock",
            (TrainingCallback,),
            {"post_batch": lambda *_, **__: timestamps.append(perf_counter())},
        )
        train_options = {"label_smoothing": 0.1} if one_to_all else {}
        loop.train(
            sample_factory,
            num_epochs=1,
            batch_size=batch,
            use_tqdm=False,
            callbacks=clock(),
            **train_options,
        )
        return (len(timestamps) - 1) * batch / (timestamps[-1] - timestamps[0])

    rates = {"rank": rank(test[:2])}
    # An encoder runs once and is then cached, so only the later samples show the true rate.
    for size in (4, 4, 64) if device == "cpu" else (4, 64, 256, 1024):
        sample = test[: max(2, int(rates["rank"] * MAX_SECONDS / 6))]
        rates["rank"] = max(rates["rank"], rank(sample, size))
    if batch:
        rates["train"] = fit(2)
        steps = int(min(rates["train"] * MAX_SECONDS / 3, len(train)) / batch)
        if steps > 1:
            rates["train"] = fit(steps)
    if one_to_all:
        # Its batches are of distinct queries, each of which trains on all its answers.
        queries = sum(len(train[:, end].unique(dim=0)) for end in ([0, 1], [1, 2]))
        rates["train"] *= len(train) / queries
    return rates


def pyg(splits, sizes, dim):
    from torch_geometric.nn import TransE

    model = TransE(*sizes, hidden_channels=dim, p_norm=1.0).eval()
    test = torch.from_numpy(splits["test"]).long()
    # PyG ranks tails only and filters nothing. Its best batch is one that stays in cache.
    rates = [
        measure_rate(
            test.split(8), lambda triples, size=size: model.test(*triples.T, size, log=False)
        )
        for size in (2000, sizes[0])
    ]
    return {"rank": max(rates)}


if __name__ == "__main__":
    peer, file, arguments = sys.argv[1:]
    splits = dict(np.load(file))
    sizes = splits.pop("sizes").tolist()
    job = {job.__name__: job for job in (biggraph, biggraph_sample, pykeen, pyg)}[peer]
    print(json.dumps(job(splits, sizes, **json.loads(arguments))))

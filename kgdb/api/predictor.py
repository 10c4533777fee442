"""`Predictor`: the public interface of a trained model, in entity and relation names."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kgdb import db
from kgdb.config import PublishOptions, RunSettings
from kgdb.errors import InputError
from kgdb.evaluation import fact_extraction, link_prediction, relation_prediction
from kgdb.evaluation.evaluation_set import EvaluationSet
from kgdb.evaluation.metrics import DEFAULT_HITS_AT, MetricReport
from kgdb.evaluation.summaries import describe_chance_relations
from kgdb.evaluation.triple_classification import TripleClassifier
from kgdb.formats.tabular.mentions import read_mentions
from kgdb.graph import Graph
from kgdb.inference import named_queries
from kgdb.inference.anchor_types import AnchorChecker
from kgdb.inference.backtest_report import build_backtest_report
from kgdb.inference.discovery.entailment import EntailmentChecker
from kgdb.inference.discovery.link_finder import LinkFinder
from kgdb.inference.discovery.search import discover_links
from kgdb.inference.entity_partitions import Coverage
from kgdb.inference.link_scorer import LinkScorer
from kgdb.inference.trained_model import TrainedModel
from kgdb.models import Side
from kgdb.pipeline.confirmation import Confirm
from kgdb.serialization import model_directories, storage
from kgdb.utils import device as devices
from kgdb.utils import progress
from kgdb.utils.arguments import check_counts, parse_count, parse_hits, parse_seed

if TYPE_CHECKING:
    from kgdb.api.explanation import Explainer, Explanation
    from kgdb.db import PublishReport
    from kgdb.inference.reviews.recalibration import ReviewReport
    from kgdb.updating.report import UpdateReport

DEFAULT_AUDIT_COUNT = 100


def open(path: str | os.PathLike[str], *, device: str | None = None) -> "Predictor":
    """Load a saved model.

    Args:
        path: The model's directory, or the name that `kgdb.complete` gave it.
        device: A torch device, such as "cpu" or "cuda". None selects CUDA if it is available.

    Returns:
        The model.

    Raises:
        InputError: There is no such model, or it is damaged or has a newer format.
    """
    directory = model_directories.find_model_directory(path)
    trained_model = storage.load_model(directory, devices.resolve_device(device))
    predictor = Predictor(
        replace(trained_model, name=trained_model.name or directory.resolve().name)
    )
    predictor._directories.add(directory.resolve())
    return predictor


class Predictor:
    """A trained link prediction model. `kgdb.train` and `kgdb.open` return one.

    Methods take an entity or a relation by its name, or by its label if the graph has labels. An
    unknown name raises `InputError`. The `evaluate` methods use a state of the model that was not
    trained on the test triples.

    Attributes:
        coverage: How much of the graph the last `discover` searched, or None.
    """

    coverage: Coverage | None = None

    def __init__(self, trained_model: TrainedModel) -> None:
        self.trained_model = trained_model
        # The directories that the model was opened from or saved to. `publish` updates them.
        self._directories: set[Path] = set()

    def __repr__(self) -> str:
        return f"Predictor({' + '.join(self.parts)!r}, {self.graph!r})"

    @property
    def graph(self) -> Graph:
        """The graph that the model was trained on, with its updates."""
        return self.trained_model.holdout.source

    @property
    def name(self) -> str:
        """The default name under which `publish` writes the model."""
        return (
            self.trained_model.name or f"{self.graph.name}-{self.trained_model.plan.model.name()}"
        )

    @property
    def entities(self) -> list[str]:
        """The entity names, in the order of the rows of `vectors` and the columns of scores."""
        return list(self.graph.entities)

    @property
    def relations(self) -> list[str]:
        """The relation names, indexed by id."""
        return list(self.graph.relations)

    @property
    def vectors(self) -> NDArray[np.float32]:
        """The entity embeddings, one row per entry of `entities`.

        Raises:
            InputError: The model has no entity embeddings.
        """
        vectors = self.trained_model.serving_scorer.embedding.entity_vectors
        if vectors is None:
            raise InputError(f"The model {self.trained_model.plan.model.name()} has no vectors.")
        return vectors

    @property
    def settings(self) -> dict[str, Any]:
        """The effective training settings, including defaults."""
        return self.trained_model.plan.settings

    @property
    def parts(self) -> list[str]:
        """The model's name, or the components that the default pipeline selected."""
        return self.trained_model.serving_scorer.component_names

    @property
    def probability_note(self) -> str:
        """A description of what the probabilities assume, or of why there are none."""
        return self.trained_model.calibrator.note

    def evaluate(
        self,
        *,
        relation: str | None = None,
        hits: Iterable[int] = DEFAULT_HITS_AT,
        types: bool = False,
        sample: int | None = None,
        seed: int = 0,
    ) -> MetricReport:
        """Evaluate link prediction by ranking the head and the tail of each test triple.

        Args:
            relation: Evaluate only this relation. The default is the relation that the model was
                trained for, if any, and otherwise all.
            hits: Values of k for Hits@k, in addition to 1, 3 and 10.
            types: Whether to add type-constrained metrics.
            sample: The number of test triples to sample. By default all are ranked, unless that
                would take minutes. The report's `sampled_from` is set for a sample.
            seed: The seed of the sample.

        Returns:
            The filtered metrics, such as `mrr` and `hits@10`, and the sections `head`, `tail`,
            `raw`, `popularity` (a baseline), `type_constrained`, `by_category`, `by_relation` and
            `backtest`, which is the result of `backtest`.
        """
        check_counts(sample=sample)
        holdout, relation_id = self.trained_model.holdout, self._resolve_relation(relation)
        scan_cost = self.trained_model.evaluation_scorer.embedding.scan_cost
        sample = sample or link_prediction.get_default_sample_size(holdout, relation_id, scan_cost)
        evaluation_set = EvaluationSet.from_holdout(
            holdout, "test", relation_id, sample, parse_seed(seed)
        )
        report = link_prediction.evaluate_link_prediction(
            self.trained_model.evaluation_scorer,
            self.trained_model.holdout,
            evaluation_set,
            parse_hits(hits),
            types,
        )
        return report | {"backtest": self.backtest(relation=relation)}

    def backtest(self, *, relation: str | None = None) -> MetricReport:
        """Return how many of the best new links were held-out facts, as measured in training.

        Each precision is a lower bound, estimated from a sample: a link that is really missing
        from the graph counts as wrong.

        Args:
            relation: The only relation to list. The overall precisions still cover all relations.

        Returns:
            `held_out`, the number of facts to find; `precision@100` and `precision@1000`, each for
            "kgdb" and for the baselines; `by_relation`; `baseline_relations`, with the baseline
            that replaces the model for each; `chance_relations`; and `predates_update`. The dict
            is empty for a model without probabilities, or one saved in format 1 or 2.
        """
        return build_backtest_report(self.trained_model, self._resolve_relation(relation))

    def summary(self, *, relation: str | None = None) -> MetricReport:
        """Return the report of `evaluate` without `by_relation`, which is too large to publish.

        Args:
            relation: As in `evaluate`.
        """
        report = self.evaluate(relation=relation)
        del report["by_relation"]
        report["backtest"].pop("by_relation", None)
        return report

    def evaluate_classification(
        self, *, relation: str | None = None, seed: int = 0
    ) -> MetricReport:
        """Evaluate triple classification, with score thresholds chosen on the validation split.

        Args:
            relation: As in `evaluate`.
            seed: The seed of the negative triples, which are sampled unless the source has its own.

        Returns:
            `accuracy`, `precision`, `recall` and `f1` on the test split, and `by_relation`.
        """
        return self._get_classifier(parse_seed(seed)).evaluate(self._resolve_relation(relation))

    def classify(self, triples: object, *, seed: int = 0) -> pl.DataFrame:
        """Classify triples as true or false, with the thresholds of `evaluate_classification`.

        Args:
            triples: Names of head, relation and tail, as a list, a data frame or a file.
            seed: As in `evaluate_classification`.

        Returns:
            One row per triple, with its score, threshold and verdict.
        """
        ids = named_queries.encode_triples(self.trained_model, triples)
        return self.graph.decode_triples(self._get_classifier(parse_seed(seed)).classify(ids))

    def evaluate_relations(
        self,
        *,
        relation: str | None = None,
        hits: Iterable[int] = DEFAULT_HITS_AT,
        sample: int | None = None,
        seed: int = 0,
    ) -> MetricReport:
        """Evaluate relation prediction by ranking the relation of each test triple.

        Args:
            relation: As in `evaluate`.
            hits: As in `evaluate`.
            sample: As in `evaluate`.
            seed: The seed of the sample.

        Returns:
            The filtered metrics, and the sections `raw`, `popularity` and `by_relation`.
        """
        check_counts(sample=sample)
        arguments = self._resolve_relation(relation), parse_hits(hits), sample, parse_seed(seed)
        return relation_prediction.evaluate_relation_prediction(
            self.trained_model.evaluation_scorer.relation_scorer,
            self.trained_model.holdout,
            *arguments,
        )

    def evaluate_extraction(
        self, table: object, *, top: int = fact_extraction.TOP_RELATIONS, seed: int = 0
    ) -> MetricReport:
        """Evaluate fusing a text extractor's scores with the model's.

        Args:
            table: The candidates, as a file or data frame of head, relation, tail and score.
            top: The number of top-ranked relations of an entity pair that get the model's bonus.
            seed: The seed of the protocol's random draws.

        Returns:
            A report with `areas`, each method's area under its precision-recall curve, and the
            data frames `curves` and `scores`.
        """
        check_counts(top=top)
        arguments = read_mentions(table), top, parse_seed(seed)
        return fact_extraction.evaluate_fact_extraction(
            self.trained_model.evaluation_scorer.relation_scorer,
            self.trained_model.holdout,
            *arguments,
        )

    def score_tails(self, heads: Iterable[str], relations: Iterable[str]) -> NDArray[np.float32]:
        """Score every entity as the tail of each (head, relation) query.

        Args:
            heads: One head per query.
            relations: One relation per query.

        Returns:
            Scores with shape (query_count, entity_count), in the column order of `entities`.
            Higher is better. Known triples are not masked.
        """
        return named_queries.score_all_entities(self.trained_model, heads, relations, Side.TAIL)

    def score_heads(self, tails: Iterable[str], relations: Iterable[str]) -> NDArray[np.float32]:
        """Score every entity as the head of each (tail, relation) query.

        Args:
            tails: One tail per query.
            relations: One relation per query.

        Returns:
            Scores as in `score_tails`.
        """
        return named_queries.score_all_entities(self.trained_model, tails, relations, Side.HEAD)

    def predict(
        self,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 10,
        edges: object = None,
    ) -> pl.DataFrame:
        """Given two of `head`, `relation` and `tail`, predict the third. Known triples are omitted.

        Args:
            head: The head entity.
            relation: The relation.
            tail: The tail entity.
            k: The maximum number of links to return.
            edges: Triples of a head or tail that the model has never seen, from which its
                embedding is inferred. They affect only this call.

        Returns:
            The links: head, relation, tail, any labels, score, probability, any `caveat` (see
            `discover`) and rank. The best max(k, 10) answers by score are sorted by probability.

        Raises:
            InputError: Not exactly two of `head`, `relation` and `tail` are given, or the type of
                the given head or tail cannot have the relation.
        """
        if edges is not None:
            from kgdb.updating.inductive_inference import extend_model_with_edges

            inductive_predictor = Predictor(
                extend_model_with_edges(self.trained_model, [head, tail], edges)
            )
            return inductive_predictor.predict(head=head, relation=relation, tail=tail, k=k)
        query = {"head": head, "relation": relation, "tail": tail}
        links = self.predict_many([query], k).drop("query")
        if links.is_empty():
            self.check_anchor(query)
        return links

    def check_anchor(self, query: Mapping[str, str | None]) -> None:
        """Raise `InputError` if the anchor of `query` cannot have its relation. Internal."""
        if (relation := query.get("relation")) is None:
            return
        graph, is_head_query = self.graph, query.get("head") is None
        self._anchor_checker.check_anchor(
            graph.entity_names.resolve_name(query["tail" if is_head_query else "head"] or ""),
            graph.relation_names.resolve_name(relation) + is_head_query * len(graph.relations),
        )

    def predict_many(
        self, queries: Iterable[Mapping[str, Any]], k: int = 10, *, probabilities: bool = True
    ) -> pl.DataFrame:
        """Run `predict` for a batch of queries, which is much faster than separate calls.

        A query whose head or tail cannot have the relation gets no rows, and raises no error.

        Args:
            queries: Dicts with two of the keys head, relation and tail. The optional key
                `without` lists names to exclude from that query's answers.
            k: The maximum number of links per query.
            probabilities: Whether to compute probabilities. Each needs the inverse query too, so
                False is several times faster. It sorts the answers by score.

        Returns:
            The column `query`, an index into `queries`, and the columns of `predict`.
        """
        count = parse_count("k", k)
        return named_queries.answer_queries(
            self.link_scorer, self._anchor_checker, queries, count, with_probabilities=probabilities
        )

    def check(
        self,
        triples: object = None,
        *,
        n: int | None = None,
        relation: str | None = None,
        time: float | None = None,
    ) -> pl.DataFrame:
        """Score given triples, or find the graph's triples that are most likely to be wrong.

        Args:
            triples: Names of head, relation and tail, as a list, a data frame or a file.
                None audits the graph, which trains copies of the model.
            n: For an audit, the number of triples to return, by default 100.
            relation: For an audit, the only relation to check.
            time: For an audit, the training time limit in seconds, by default the model's.

        Returns:
            For `triples`, the score, probability and `known` flag of each. A triple that the model
            was trained on has no probability. For an audit, triples in descending `suspicion`.

        Raises:
            InputError: `triples` is given together with `n`, `relation` or `time`.
        """
        if triples is None:
            from kgdb.inference.audit import audit_triples

            count = parse_count("n", DEFAULT_AUDIT_COUNT if n is None else n)
            suspects = audit_triples(
                self.trained_model,
                self._resolve_relation(relation),
                RunSettings.from_values({"time": time}).time,
            )
            return self.graph.decode_triples(suspects.head(count))
        if (n, relation, time) != (None, None, None):
            raise InputError(
                "n, relation and time apply only without `triples`, to the graph's own facts."
            )
        return named_queries.check_triples(self.link_scorer, self.trained_model, triples)

    def explain(self, head: str, relation: str, tail: str, *, n: int = 5) -> "Explanation":
        """Find the rules that support a link, each with triples of the graph that satisfy it.

        Args:
            head: The head entity.
            relation: The relation.
            tail: The tail entity.
            n: The maximum number of rules.

        Returns:
            The explanation, available as `text`, as `cypher` and through `to_dict()`.
        """
        scored_link = self.check([(head, relation, tail)]).row(0, named=True)
        return self.explainer.explain_link(scored_link, parse_count("n", n))

    def rules(
        self, n: int = 100, *, relation: str | None = None, constants: bool = True
    ) -> pl.DataFrame:
        """List the mined rules with the highest confidence.

        Args:
            n: The maximum number of rules.
            relation: List only the rules that predict this relation.
            constants: Whether to include the rules that name an entity.

        Returns:
            One row per rule, including `rule`, `confidence`, `support`, `pairs` and `cypher`.
        """
        return self.explainer.list_rules(
            parse_count("n", n), self._resolve_relation(relation), constants
        )

    def reliability(self) -> pl.DataFrame:
        """Return the data of a reliability diagram.

        Returns:
            One row per probability bin, with its link count and the estimated true fraction.

        Raises:
            InputError: The model has no calibration data.
        """
        if not self.trained_model.calibrator.reliability:
            raise InputError(f"The model has no record of reliability. {self.probability_note}")
        return pl.DataFrame(self.trained_model.calibrator.reliability)

    def rerank(
        self,
        candidates: Iterable[str],
        *,
        head: str | None = None,
        relation: str,
        tail: str | None = None,
    ) -> pl.DataFrame:
        """Rank given candidates for the missing head or tail of a link.

        Args:
            candidates: The entities to rank.
            head: The head, if the candidates are tails.
            relation: The relation.
            tail: The tail, if the candidates are heads.

        Returns:
            The links, best first, with score and rank. Known triples are kept, marked by `known`.

        Raises:
            InputError: Not exactly one of `head` and `tail` is given.
        """
        return named_queries.rerank_candidates(self.trained_model, candidates, head, relation, tail)

    def discover(
        self,
        n: int | None = None,
        *,
        per_node: int | None = None,
        relation: str | None = None,
        implied: bool = False,
        chance: bool = True,
        time: float | None = None,
    ) -> pl.DataFrame:
        """Find the most probable new links of the whole graph, and set `coverage`.

        A link of a symmetric relation or an inverse pair is listed in one direction only.

        Args:
            n: The number of links, by default 1,000.
            per_node: Find this many links from each node.
            relation: Find only links of this relation.
            implied: Whether to list only the links that reverse a known fact, or follow from the
                source's axioms or subclasses. Otherwise those links are omitted.
            chance: Whether to include the relations that did no better than chance in the
                backtest. Their links have a `caveat`.
            time: The approximate time limit in seconds for a large graph, by default 120.

        Returns:
            The links, with head, relation, tail, any labels, score, probability and rank. If any
            relation did no better than chance, the column `caveat` marks its links.
        """
        finder = LinkFinder(
            self.link_scorer, self._entailment, self._resolve_relation(relation), implied, chance
        )
        links, self.coverage = discover_links(finder, n=n, per_node=per_node, time=time)
        return links

    def discover_for_publication(
        self, options: PublishOptions, relation: str | None = None
    ) -> pl.DataFrame:
        """Run `discover` without the chance relations, unless one is named. Internal."""
        is_named = self._resolve_relation(relation) is not None
        if not is_named and (omitted := self.backtest().get("chance_relations")):
            progress.note(describe_chance_relations(omitted))
        return self.discover(
            options.n,
            per_node=options.per_node,
            relation=relation,
            chance=is_named,
            time=options.search_time,
        )

    def update(
        self, source: object, sync: bool = False, *, confirm: Confirm = False, **options: Any
    ) -> "UpdateReport":
        """Incrementally train this model, in place, on what `source` adds. Call `save` to keep it.

        Args:
            source: A graph, or anything that `kgdb.load` accepts.
            sync: Whether `source` is the whole graph, so that the triples it lacks are removed.
            confirm: Allows `sync` to remove over a tenth of the triples. True, or a callback that
                receives a warning and returns whether to proceed.
            **options: The source options of `kgdb.load`.

        Returns:
            The counts of added and removed triples, entities and relations.

        Raises:
            InputError: The source is invalid, or a large removal was not confirmed.
        """
        from kgdb.updating.updates import update_model

        trained_model, report = update_model(self.trained_model, source, sync, confirm, options)
        self.trained_model = trained_model
        self.release()
        return report

    def sample_links(
        self,
        size: int = 50,
        *,
        n: int | None = None,
        seed: int = 0,
        time: float | None = None,
        out: str | os.PathLike[str] | None = None,
    ) -> pl.DataFrame:
        """Draw a sample of the best links for `recalibrate`, stratified by rank.

        The model records which links were drawn. Call `save` to keep that.

        Args:
            size: The number of links to draw, among those that have no verdict yet.
            n: The number of best links to draw from, by default the 1,000 that are published.
            seed: The seed of the sample and of its order.
            time: As in `discover`.
            out: A file to write the sample to as well. An edited file is never replaced.

        Returns:
            The links in random order: head, relation, tail, any labels, an empty `verdict` and a
            `reason`.

        Raises:
            InputError: There is no link to review, or `out` cannot be written.
        """
        from kgdb.inference.reviews import sampling
        from kgdb.pipeline import reviews

        model, size, seed = self.trained_model, parse_count("size", size), parse_seed(seed)
        path = reviews.check_sample_output(out, model) if out else None
        # Samples from before and after a recalibration come from one list, and so add up.
        unreviewed = Predictor(sampling.replace_reviews(model, None))
        links = unreviewed.discover(n, chance=False, time=time)
        sampled_list = sampling.describe_list(unreviewed.link_scorer, links)
        record, links = sampling.draw_sample(
            model.calibrator.reviews, sampled_list, links, size, seed
        )
        sample = reviews.build_sample_table(self.explainer.add_evidence_columns(links))
        if path:
            reviews.write_sample(sample, path)
        self.trained_model = sampling.replace_reviews(model, record)
        return sample

    def recalibrate(self, verdicts: object, *, graph: str | None = None) -> "ReviewReport":
        """Measure the precision, and correct the probabilities in place. Call `save` to keep them.

        Verdicts accumulate. Only those on links from `sample_links` count, and none becomes a fact.

        Args:
            verdicts: The sample with yes or no in its column `verdict`, as a data frame or a file.
                Or a Neo4j URI, for the links that were accepted and rejected there.
            graph: The graph's name in that database, by default `self.graph.name`.

        Returns:
            The counts of verdicts, and `estimates` for the best 100 links and for all, each with
            the measured `precision`, its 95% interval (`low`, `high`) and the `stated` precision.

        Raises:
            InputError: A verdict is invalid, or none is on a sampled link.
        """
        from kgdb.inference.reviews.recalibration import apply_verdicts
        from kgdb.pipeline.reviews import load_verdicts

        model, reviews = self.trained_model, load_verdicts(verdicts, self.graph, graph)
        calibrator, report = apply_verdicts(model.calibrator, reviews, model.holdout)
        self.trained_model = replace(model, calibrator=calibrator)
        self.release()
        return report

    def release(self) -> None:
        """Free the cached inference structures. They are rebuilt on demand."""
        for name, attribute in vars(Predictor).items():
            if isinstance(attribute, cached_property):
                vars(self).pop(name, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the model atomically, for `kgdb.open`.

        Args:
            path: A new or empty directory, or one whose model is to be replaced.

        Raises:
            InputError: `path` holds something other than a model, or cannot be written.
        """
        directory = Path(path).expanduser()
        storage.save_model(self.trained_model, directory)
        self._directories.add(directory.resolve())

    def publish(
        self,
        uri: str | None = None,
        *,
        name: str | None = None,
        graph: str | None = None,
        n: int | None = None,
        per_node: int | None = None,
        relation: str | None = None,
        search_time: float | None = None,
        links: bool = True,
        vectors: bool = True,
        dry_run: bool = False,
        confirm: Confirm = False,
    ) -> "PublishReport":
        """Write the embeddings and the links of `discover` to Neo4j.

        The graph, or its unpublished updates, is written too if the database lacks it. Relations
        that did no better than chance in the backtest are omitted, unless `relation` names one.

        Args:
            uri: The database's address, by default NEO4J_URI or else kgdb's own database.
            name: The model's name in the database, by default `self.name`.
            graph: The graph's name in the database, by default `self.graph.name`.
            n: As in `discover`.
            per_node: As in `discover`.
            relation: As in `discover`.
            search_time: The `time` of `discover`.
            links: Whether to write PREDICTED relationships.
            vectors: Whether to write the embeddings and their vector index.
            dry_run: Whether only to report what would be written.
            confirm: Allows a write to a database that only NEO4J_URI selects. True, or a callback
                that receives a warning and returns whether to proceed.

        Returns:
            The counts of links and vectors that were, or would be, written.

        Raises:
            InputError: `name` belongs to another graph's model, or the write was not confirmed.
        """
        from kgdb.pipeline import publishing

        options = PublishOptions(
            name=name or self.name,
            graph=graph or self.graph.name,
            n=n,
            per_node=per_node,
            search_time=search_time,
            links=links,
            vectors=vectors,
            dry_run=dry_run,
        )
        with db.connect(uri) as database:
            graph_write = publishing.prepare_publication(
                database, self.trained_model, options, confirm
            )
            discovered_links = None
            if links:
                model = Predictor(
                    publishing.exclude_reviewed_links(database, self.trained_model, options.graph)
                )
                discovered_links = model.discover_for_publication(options, relation)
                self.coverage = model.coverage
                # Free the search's memory for Neo4j.
                del model
                discovered_links = self.explainer.add_evidence_columns(discovered_links)
            report, self.trained_model = publishing.publish_model(
                database,
                self.trained_model,
                options,
                metrics=self.summary(relation=relation),
                links=discovered_links,
                graph_write=graph_write,
                directories=self._directories,
            )
            return report

    @cached_property
    def link_scorer(self) -> LinkScorer:
        """The scorer of candidate links. Internal."""
        return LinkScorer.from_model(self.trained_model)

    @cached_property
    def explainer(self) -> "Explainer":
        """The source of rules and explanations. Internal."""
        from kgdb.api.explanation import Explainer

        return Explainer(self.trained_model)

    @cached_property
    def _anchor_checker(self) -> AnchorChecker:
        return AnchorChecker(self.link_scorer.shared.evidence)

    @cached_property
    def _entailment(self) -> EntailmentChecker | None:
        return EntailmentChecker.from_graph(self.graph, self.trained_model.holdout.known_index)

    @cached_property
    def _get_classifier(self) -> Callable[[int], TripleClassifier]:
        """A classifier factory, cached by seed because fitting scores all validation triples."""
        return lru_cache(1)(
            partial(
                TripleClassifier, self.trained_model.evaluation_scorer, self.trained_model.holdout
            )
        )

    def _resolve_relation(self, name: str | None) -> int | None:
        return named_queries.resolve_relation(self.trained_model, name)

"""Renders a model's rules and a link's reasons as text, as data and as Cypher."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import polars as pl

from kgdb.db.queries.cypher_builder import CypherBuilder
from kgdb.graph.atoms import Atom
from kgdb.graph.core import TRIPLE_COLUMNS
from kgdb.inference.features.base import FeaturePlugin, LinkReason
from kgdb.inference.features.rule_reasons import format_triple
from kgdb.inference.features.rules import RuleFeatures
from kgdb.inference.learners import mine_rule_set
from kgdb.inference.trained_model import TrainedModel
from kgdb.rules.clauses import Clause, select_top_clauses

# For a model that has no rules of its own.
MINING_SECONDS = 2
SIMILAR_TRIPLE_COUNT = 3
# The named queries `paths` and `two-hop` look for it in a stored link's evidence.
CAVEAT_PREFIX = "Caveat: "
RULE_SCHEMA = pl.Schema(
    {"rule": pl.String, "confidence": pl.Float64, "support": pl.Int64, "pairs": pl.Int64}
    | {"sampled": pl.Boolean, "relation": pl.String, "cypher": pl.String}
)


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """A link with its score, probability and supporting evidence.

    Attributes:
        known: Whether the link is a triple of the graph.
        caveat: Set if the relation's links did no better than chance in the backtest.
        text: The whole explanation, for display.
        cypher: A query that returns the link's ends, the reasons' triples and the similar triples.
        reasons: Rows of `Predictor.rules`, each with its `text`, and its `path` as a list of
            triples. The rule columns are None for a reason that is no rule.
        similar: If no path connects the ends, triples of the relation, each with a `similarity`.
    """

    head: str
    relation: str
    tail: str
    score: float
    probability: float | None
    known: bool
    caveat: str | None = None
    text: str
    cypher: str
    reasons: list[dict[str, Any]]
    similar: list[dict[str, Any]]

    def __str__(self) -> str:
        return self.text

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-compatible values."""
        return asdict(self)


class Explainer:
    """Collects reasons from a model's plug-ins. If it has no rules, they are mined on first use."""

    def __init__(self, model: TrainedModel) -> None:
        self._model, self._graph = model, model.holdout.source
        self._patterns = CypherBuilder(self._graph)

    def list_rules(self, count: int, relation: int | None, constants: bool) -> pl.DataFrame:
        """Return up to `count` rules as `RULE_SCHEMA` rows, in descending order of confidence.

        `relation` is the id of the head relation, or None for all relations. Rules that name a
        specific entity are included only with `constants`.
        """
        clauses = select_top_clauses(self._rule_features.rule_set, count, relation, constants)
        return pl.DataFrame([self._describe_clause(clause) for clause in clauses], RULE_SCHEMA)

    def explain_link(self, row: dict[str, Any], max_reason_count: int) -> Explanation:
        """Explain the link in a `row` of `Predictor.check`. The plug-ins' reasons alternate."""
        graph, link = self._graph, Atom(*(row[column] for column in TRIPLE_COLUMNS))
        ids, probability = self._encode_link(link), row["probability"]
        by_plugin = (plugin.explain_link(*ids, max_reason_count) for plugin in self._plugins)
        reasons = [*filter(None, chain.from_iterable(zip_longest(*by_plugin)))][:max_reason_count]
        status = "" if probability is None else f" has the probability {probability:.2f}"
        lines = [f"{format_triple(graph, link)}{' is a known fact' if row['known'] else status}."]
        if caveat := row.get("caveat"):
            lines.append(f"Caveat: the links of this relation did {caveat}.")
        elif entry := self._model.calibrator.methods.get(link.relation):
            lines.append(f"For this relation, kgdb uses {entry.method}, which beat the model.")
        lines += [f"{number}. {reason.text}" for number, reason in enumerate(reasons, 1)]
        similar = []
        if not any(reason.connects_endpoints for reason in reasons):
            finder = self._rule_features.reason_finder
            similar = finder.find_similar_triples(*ids, SIMILAR_TRIPLE_COUNT)
            lines.append(
                "No rule's path was found between the two." + " Similar facts:" * bool(similar)
            )
            lines += [f"- {format_triple(graph, triple)}" for triple, _ in similar]
        triples = [triple for reason in reasons for triple in reason.path]
        triples += [triple for triple, _ in similar]
        return Explanation(
            **{key: row[key] for key in (*TRIPLE_COLUMNS, "score", "probability", "known")},
            caveat=caveat,
            text="\n".join(lines),
            cypher=self._patterns.build_subgraph_query(link[::2], triples),
            reasons=[self._describe_reason(reason) for reason in reasons],
            similar=[triple._asdict() | {"similarity": value} for triple, value in similar],
        )

    def add_evidence_columns(self, links: pl.DataFrame) -> pl.DataFrame:
        """Add each link's best reason: `evidence` (text) and `evidence_path` (flat triples).

        A link's `caveat` precedes the text, so that every query that returns evidence shows it.
        """
        texts, paths = [], []
        for link in links.select(TRIPLE_COLUMNS).iter_rows():
            ids = self._encode_link(Atom(*link))
            reason = next(filter(None, (p.find_best_reason(*ids) for p in self._plugins)), None)
            texts.append(reason and reason.text)
            paths.append([*chain.from_iterable(reason.path)] if reason and reason.path else None)
        if "caveat" in links.columns:
            texts = [
                f"{CAVEAT_PREFIX}{caveat}. {text or ''}".rstrip() if caveat else text
                for caveat, text in zip(links["caveat"], texts, strict=True)
            ]
        return links.with_columns(
            evidence=pl.Series(texts, dtype=pl.String),
            evidence_path=pl.Series(paths, dtype=pl.List(pl.String)),
        )

    @cached_property
    def _rule_features(self) -> RuleFeatures:
        """The model's rule plug-in, or one mined on first use if the model has none."""
        holdout, plan = self._model.holdout, self._model.plan
        return self._model.serving_scorer.rule_features or RuleFeatures(
            mine_rule_set(holdout, holdout.known_index, plan, MINING_SECONDS)
        )

    @property
    def _plugins(self) -> tuple[FeaturePlugin, ...]:
        """The plug-ins that supply reasons: the model's, or `_rule_features` if it has none."""
        return self._model.serving_scorer.plugins or (self._rule_features,)

    def _encode_link(self, link: Atom) -> tuple[int, int, int]:
        """Resolve the names in `link` to (head, relation, tail) ids."""
        entities, relations = self._graph.entity_names, self._graph.relation_names
        return (
            entities.resolve_name(link.head),
            relations.resolve_name(link.relation),
            entities.resolve_name(link.tail),
        )

    def _describe_reason(self, reason: LinkReason) -> dict[str, Any]:
        """Return `reason` as a row: the `RULE_SCHEMA` columns or None, `text` and `path`."""
        row = self._describe_clause(reason.clause) if reason.clause else dict.fromkeys(RULE_SCHEMA)
        return row | {"text": reason.text, "path": [triple._asdict() for triple in reason.path]}

    def _describe_clause(self, clause: Clause) -> dict[str, Any]:
        """Return `clause` as a row of the rules table, with its counts and Cypher query."""
        return {
            "rule": clause.format_rule(self._graph),
            "confidence": clause.confidence,
            "support": clause.support,
            "pairs": clause.body_count,
            "sampled": clause.is_sampled,
            "relation": clause.head.relation,
            "cypher": self._patterns.build_rule_query(clause.head, clause.body),
        }

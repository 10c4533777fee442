"""The contents of a model in the form that is published. `db` depends on no model class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True, eq=False)
class Publication:
    """Everything that `publish` writes.

    Attributes:
        name: The name under which the model is published.
        graph: The name of the graph that it is published onto.
        model: The name of the model class, such as "complex".
        comparator: How a query vector is scored against an entity vector: "dot", "l1", "l2" or
            "modulus".
        settings: The hyperparameters.
        metrics: The evaluation metrics.
        probability_note: What the probabilities assume, or why there are none.
        entities: The entity ids.
        vectors: Shape (len(entities), dim). None omits the vectors and their index.
        relations: Columns relation, tph, hpt, category, and the nullable lists vector and
            inverse_vector. Optionally reverse, the relation that states the same facts from tail
            to head, and method, the baseline or "chance" that replaces the model.
        links: Columns head, relation, tail, score, probability (nullable) and rank, and
            optionally evidence (text) and evidence_path (the head, relation and tail of each
            supporting triple). None omits the links.
        concepts: Balls in the space of `vectors`, with the columns concept (an entity id, or
            ":Label" for a Neo4j label), centre (a list) and radius. None if the model has none.
        locator: `Graph.locator`. If set, the entities are the user's own nodes, and `graph` is
            only a name.
        with_ids: Without `vectors`, still write the ids by which queries find the user's nodes.
        operator: How an entity vector and a relation vector form a query vector: "add",
            "multiply", "complex" or "rotate". With "none", only the stored links can be queried.
        squared: Whether the comparator's distance is squared.
    """

    name: str
    graph: str
    model: str
    comparator: str
    settings: Mapping[str, Any]
    metrics: Mapping[str, Any]
    probability_note: str
    entities: Sequence[str]
    vectors: NDArray[np.float32] | None
    relations: pl.DataFrame
    links: pl.DataFrame | None
    concepts: pl.DataFrame | None = None
    locator: str = ""
    with_ids: bool = False
    operator: str = "none"
    squared: bool = False

    @property
    def node_vectors(self) -> NDArray[np.float32] | None:
        """The vectors to write onto nodes, of width 0 if the nodes get only their ids."""
        if self.vectors is None and self.with_ids and self.locator:
            return np.empty((len(self.entities), 0), np.float32)
        return self.vectors

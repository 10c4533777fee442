"""Validates and writes a model's concept balls (centre and radius), one node per concept."""

import numpy as np
import polars as pl

from kgdb.db import batches
from kgdb.db.connection import Database
from kgdb.db.cypher import render_query
from kgdb.db.publishing import vectors
from kgdb.db.publishing.publication import Publication
from kgdb.errors import InputError
from kgdb.utils import progress

BALL_SCHEMA = pl.Schema(
    {"concept": pl.String(), "centre": pl.List(pl.Float32), "radius": pl.Float64()}
)


def validate_concept_balls(publication: Publication) -> None:
    """Raise `InputError` if the concept balls of `publication` are malformed."""
    balls = _get_concept_balls(publication)
    if balls.is_empty():
        return
    entity_vectors, centre_lengths = publication.vectors, balls["centre"].list.len()
    dimensions = centre_lengths[0] if entity_vectors is None else entity_vectors.shape[1]
    if not dimensions or centre_lengths.ne_missing(dimensions).any():
        problem = "centres that differ in length from one another or from its vectors"
    elif not np.isfinite(balls["centre"].list.to_array(dimensions).to_numpy()).all():
        problem = "centres that are not finite"
    elif not (balls["radius"].is_finite() & (balls["radius"] >= 0)).all(ignore_nulls=False):
        problem = "radii that are negative or not finite"
    elif balls["concept"].drop_nulls().n_unique() < len(balls):
        problem = "balls with a missing or duplicate concept"
    else:
        return
    raise InputError(f"The model {publication.name!r} has {problem}. Train it again.")


def write_concept_balls(db: Database, publication: Publication, generation: int) -> int:
    """Write the concept balls of `publication` under `generation`, and return their count."""
    balls = _get_concept_balls(publication)
    if balls.is_empty():
        return 0
    cypher = render_query("create-model-concepts")
    with progress.task("Writing concepts", len(balls)) as task:

        def write_batch(rows: slice) -> int:
            """Write `balls[rows]` in one transaction, and return their count."""
            batch = balls[rows].to_dicts()
            db.write(cypher, model=publication.name, generation=generation, balls=batch)
            task.advance(len(batch))
            return len(batch)

        batch_size = vectors.get_vector_batch_size(len(balls["centre"][0]))
        return batches.write_in_batches(write_batch, len(balls), batch_size)


def _get_concept_balls(publication: Publication) -> pl.DataFrame:
    """Return `publication.concepts` in `BALL_SCHEMA`, or an empty frame if it is None."""
    concepts = publication.concepts
    return (
        BALL_SCHEMA.to_frame()
        if concepts is None
        else concepts.select(BALL_SCHEMA.names()).cast(BALL_SCHEMA)
    )

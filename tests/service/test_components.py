"""Unit tests that need neither a database nor a port."""

import asyncio

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy.spatial.distance import cdist

from kgdb.errors import InputError
from kgdb.service.access import AccessPolicy
from kgdb.service.batching import RequestBatcher
from kgdb.service.embedding_map import project_to_unit_square
from kgdb.service.schemas import Reason
from tests.service.helpers import TOKEN


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"token": None, "host": "0.0.0.0"}, "requires a token"),
        ({"token": None, "host": "::"}, "requires a token"),
        ({"token": None, "host": ""}, "requires a token"),
        ({"token": None, "names": ("kg.example",)}, "requires a token"),
        ({"token": ""}, "16 or more"),
        ({"token": "short"}, "16 or more"),
        ({"token": TOKEN, "names": ("https://kg.example",)}, "not a host name"),
    ],
)
def test_access_policy_rejects_unsafe_settings(settings, cause):
    with pytest.raises(InputError, match=cause):
        AccessPolicy(**settings)


def test_reason_schema_accepts_null_rule_fields():
    reason = dict.fromkeys(("rule", "confidence", "support", "pairs"))
    reason |= {"text": "The labels are similar.", "path": []}
    assert TypeAdapter(Reason).validate_python(reason) == reason


def test_batcher_batches_queued_items_and_isolates_errors():
    batches = []

    async def invert_numbers(numbers):
        batches.append(numbers)
        return [1 / number for number in numbers]

    async def submit_requests():
        batcher = RequestBatcher(invert_numbers, max_batch_size=4)
        requests = [batcher.submit(numbers) for numbers in ([1], [0], [2, 4, 5])]
        return await asyncio.gather(*requests, return_exceptions=True)

    first, error, rest = asyncio.run(submit_requests())
    assert (first, type(error), rest) == ([1], ZeroDivisionError, [0.5, 0.25, 0.2])
    assert (batches[0], batches[-1]) == ([1, 0, 2, 4], [5])


def test_projection_separates_clusters():
    rng, cluster_ids = np.random.default_rng(0), np.arange(200) % 10
    vectors = (rng.normal(size=(10, 32))[cluster_ids] + rng.normal(0, 0.3, (200, 32))).astype("f")
    coordinates = project_to_unit_square(vectors)
    assert (
        cluster_ids[cdist(coordinates, coordinates).argsort()[:, 1:6]] == cluster_ids[:, None]
    ).all()


@pytest.mark.parametrize("size", [1, 2, 5])
def test_projection_handles_few_identical_vectors(size):
    coordinates = project_to_unit_square(np.zeros((size, 3), np.float32))
    assert ((coordinates >= 0) & (coordinates <= 1)).all()

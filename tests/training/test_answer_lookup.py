import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kgdb.graph import Graph
from kgdb.graph.triple_index import TripleIndex
from kgdb.training.answer_lookup import CpuAnswerLookup, DeviceAnswerLookup
from tests.toy_data import CPU


@settings(max_examples=40)
@given(st.integers(0, 999), st.sampled_from([3, 40, 40_000]), st.integers(1, 3))
def test_answer_lookups_match_triple_index(seed, entity_count, column_count):
    """With few columns, the kernel finds a hub's answers by binary search instead of a scan."""
    rng = np.random.default_rng(seed)
    triples = np.unique(rng.integers([2, 2, entity_count], size=(120, 3)), axis=0).astype(np.int32)
    graph = Graph(name="", entities=range(entity_count), relations=range(2), triples=triples)
    known_triples = TripleIndex(graph, triples)
    anchors, directed_relation_ids = rng.integers(3, size=30), rng.integers(4, size=30)
    # The last column collides with a true answer in the kernel's hash filter.
    columns = np.unique(
        [*rng.choice(known_triples.answers, column_count), (triples[0, 2] + 2**15) % entity_count]
    )
    answers = rng.choice(columns, 30)
    is_known = known_triples.contains(anchors[:, None], directed_relation_ids[:, None], columns)
    queries = torch.from_numpy(anchors), torch.from_numpy(directed_relation_ids)
    for lookup in (CpuAnswerLookup(known_triples), DeviceAnswerLookup(known_triples, CPU)):
        ranges = lookup.get_ranges(*queries)
        np.testing.assert_array_equal(
            ranges, known_triples.get_answer_ranges(anchors, directed_relation_ids)
        )
        actual = lookup.contains(*queries, torch.from_numpy(answers))
        np.testing.assert_array_equal(
            actual, known_triples.contains(anchors, directed_relation_ids, answers)
        )
        masks = torch.zeros(2, *is_known.shape)
        lookup.mark_known_answers(masks[0], ranges, torch.from_numpy(columns), 1.0)
        lookup.mark_targets(masks[1], torch.from_numpy(answers), torch.from_numpy(columns), 1.0)
        np.testing.assert_array_equal(masks, [is_known, answers[:, None] == columns])

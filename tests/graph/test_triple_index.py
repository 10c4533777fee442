import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgdb.graph import Graph
from kgdb.graph.grouping import group_indices
from kgdb.graph.triple_index import TripleIndex, add_inverse_triples


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 4))))
def test_index_of_directed_triples_matches_the_index_of_their_triples(rows):
    triples = np.array(sorted(rows), np.int32).reshape(-1, 3)
    graph = Graph(name="toy", entities=list("abcde"), relations=list("rst"), triples=triples)
    expected = TripleIndex(graph, triples)
    actual = TripleIndex(graph, add_inverse_triples(triples, 3), is_directed=True)
    assert actual.get_directed_triples().tolist() == expected.get_directed_triples().tolist()
    assert actual.triple_counts.tolist() == expected.triple_counts.tolist()


@given(st.lists(st.integers(-2, 4)))
def test_group_indices_yields_each_key_with_its_indices(keys):
    actual = [(key, indices.tolist()) for key, indices in group_indices(np.array(keys, np.int64))]
    assert actual == [
        (key, [index for index, other in enumerate(keys) if other == key])
        for key in sorted(set(keys))
    ]

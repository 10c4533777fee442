import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kgdb.graph.inverse_relations import find_inverse_relations, find_leaked_triples

TRIPLE_SETS = st.sets(
    st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(0, 3)), max_size=40
)


def to_array(rows):
    return np.array(sorted(rows), np.int32).reshape(-1, 3)


def test_find_inverse_relations_is_asymmetric_for_a_subrelation():
    has_city = [(0, 0, city) for city in range(1, 9)]
    capital_of = [(1, 1, 0), (2, 1, 0)]
    assert find_inverse_relations(to_array(has_city + capital_of), 2).rows() == [(0, 1, 1.0)]


def test_find_inverse_relations_ignores_self_loops():
    assert find_inverse_relations(to_array([(n, 0, n) for n in range(9)]), 1).is_empty()


@given(known=TRIPLE_SETS, queried=TRIPLE_SETS)
def test_inverse_relations_and_leaked_triples_match_brute_force(known, queried):
    expected = []
    for relation, inverse in np.ndindex(3, 3):
        has_inverse = [(t, relation, h) in known for h, r, t in known if r == inverse and h != t]
        if sum(has_inverse) >= 2 and sum(has_inverse) / len(has_inverse) >= 0.5:
            expected.append((relation, inverse, sum(has_inverse) / len(has_inverse)))
    pairs = find_inverse_relations(to_array(known), 3, threshold=0.5)
    assert pairs.rows() == expected
    assert find_leaked_triples(to_array(queried), to_array(known), pairs).tolist() == [
        h != t
        and any(r == relation and (t, inverse, h) in known for relation, inverse, _ in expected)
        for h, r, t in sorted(queried)
    ]

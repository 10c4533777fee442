"""A ReLU hidden layer over all (query, candidate) pairs, computed by the distance kernel."""

from torch import Tensor

from kgdb.models.base import Comparators


def compute_relu_sum(
    queries: Tensor, candidates: Tensor, weights: Tensor, using: Comparators
) -> Tensor:
    """Compute sum_k w_k relu(q_k + c_k) for every query q and candidate c.

    Inactive units contribute exactly 0, so tied scores stay tied.

    Args:
        queries: Pre-activations of shape (..., query_count, hidden_dim).
        candidates: Pre-activations of shape (..., candidate_count, hidden_dim).
        weights: The output weights w, shape (hidden_dim,).
        using: The similarity functions.

    Returns:
        Shape (..., query_count, candidate_count).
    """
    if queries.shape[-2] == 1:
        return (queries.unsqueeze(-2) + candidates.unsqueeze(-3)).relu_() @ weights
    partial_sums = []
    for sign in (1, -1):
        has_sign = (weights >= 0) == (sign > 0)
        left, right, magnitudes = queries, candidates, sign * weights * has_sign
        # Dropping the units of the other sign halves the work, but on a GPU `nonzero` would
        # synchronize with the host.
        if weights.is_cpu:
            unit_indices = has_sign.nonzero()[:, 0]
            left, right, magnitudes = (
                x.index_select(-1, unit_indices) for x in (left, right, magnitudes)
            )
        if len(magnitudes):
            partial_sums.append(-sign * using("excess", left * magnitudes, right * -magnitudes))
    return sum(partial_sums[1:], partial_sums[0])

"""Describes a query by the entities that share a stratum, such as a type, with its anchor."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kgdb.kernels import nogil_kernel
from kgdb.kernels.cpu.binary_search import find_lower_bound

# Entities with up to this many answers are counted by their exact number.
MAX_EXACT_COUNT = 3
# The columns of `StratumTables.sums` after the entity counts. y is log(1 + answer count), and x
# is the entity's value in the stratum.
Y_SUM, Y_SQUARE_SUM, XY_SUM = range(MAX_EXACT_COUNT + 1, MAX_EXACT_COUNT + 4)
STRATUM_FEATURES = (
    "mean_log_rate",
    "min_log_rate",
    "max_log_rate",
    "mean_fill",
    "min_fill",
    "max_fill",
    "type_fill",
    "min_lift",
    "best_residual",
    "best_determination",
    "mean_residual",
    "stratum_count",
)
# A stratum is like a type for a role if it has this many entities, and this fraction of the role's.
MIN_TYPE_SIZE, MIN_TYPE_FRACTION = 20, 0.25


class StratumTables(NamedTuple):
    """Two sparse matrices in CSR form, and the totals of their rows and columns.

    Attributes:
        entity_offsets: The rows of the matrix (entities, strata).
        strata: Its columns.
        values: Its entries: log(1 + answer count) in the stratum of a role, otherwise 1.
        is_counted: Whether each entity contributes to the sums.
        source_roles: For each stratum, the role that it is derived from, or -1.
        stratum_sums: For each stratum: its size, and the sums of x and of x squared.
        stratum_offsets: The rows of the matrix (strata, roles).
        roles: Its columns.
        sums: Its entries: the number of entities with any answer, with exactly 1 up to
            `MAX_EXACT_COUNT` answers, and the sums `Y_SUM`, `Y_SQUARE_SUM` and `XY_SUM`.
        role_sizes: The number of counted entities that have each role.
    """

    entity_offsets: NDArray[np.int32]
    strata: NDArray[np.int32]
    values: NDArray[np.float32]
    is_counted: NDArray[np.bool_]
    source_roles: NDArray[np.int32]
    stratum_sums: NDArray[np.float64]
    stratum_offsets: NDArray[np.int32]
    roles: NDArray[np.int32]
    sums: NDArray[np.float32]
    role_sizes: NDArray[np.float64]


@nogil_kernel
def compute_stratum_features(
    tables: StratumTables,
    queries: NDArray[np.int32],
    prior_rates: NDArray[np.float64],
    entity_count: int,
    out: NDArray[np.float32],
) -> None:
    """Aggregate the statistics of each anchor's strata, from which the anchor is subtracted.

    A stratum's rate for c answers is (c + 1) N(c + 1) / N(c), where N counts its entities by
    their answers. Its fill is the fraction of its entities with an answer, and its lift is their
    number over that expected by chance.

    Args:
        tables: The strata.
        queries: Rows (anchor, role, answer count in `tables`, assumed answer count).
        prior_rates: The rate over all entities, towards which that of a stratum is smoothed.
        entity_count: The number of counted entities.
        out: Receives the `STRATUM_FEATURES`, shape (n, 12).
    """
    sums = np.empty(XY_SUM + 1)
    for row in range(len(queries)):
        anchor, role, actual_count, count = queries[row]
        own = 1.0 if tables.is_counted[anchor] else 0.0
        y, prior = np.log1p(actual_count), prior_rates[row]
        role_size = tables.role_sizes[role] - own * (actual_count > 0)
        rate_sum, min_rate, max_rate = 0.0, np.inf, -np.inf
        fill_sum, min_fill, max_fill, type_fill, min_lift = 0.0, 1.0, 0.0, 0.0, 1.0
        best_estimate, best_determination, estimate_sum, weight_sum, used = 0.0, 0.0, 0.0, 0.0, 0
        for entry in range(tables.entity_offsets[anchor], tables.entity_offsets[anchor + 1]):
            stratum, x = tables.strata[entry], tables.values[entry]
            size = tables.stratum_sums[stratum, 0] - own
            if tables.source_roles[stratum] == role or size < 1:
                continue
            stop = tables.stratum_offsets[stratum + 1]
            cell = find_lower_bound(tables.roles, tables.stratum_offsets[stratum], stop, role)
            is_stored = cell < stop and tables.roles[cell] == role
            for column in range(len(sums)):
                sums[column] = tables.sums[cell, column] if is_stored else 0
            if own and actual_count:
                sums[0] -= 1
                if actual_count <= MAX_EXACT_COUNT:
                    sums[actual_count] -= 1
                sums[Y_SUM] -= y
                sums[Y_SQUARE_SUM] -= y * y
                sums[XY_SUM] -= x * y
            rate = prior
            if count < MAX_EXACT_COUNT:
                peers = sums[count] if count else size - sums[0]
                rate = ((count + 1) * sums[count + 1] + prior) / (peers + 1)
            rate, fill = np.log(rate), sums[0] / (size + 1)
            rate_sum, min_rate, max_rate = rate_sum + rate, min(min_rate, rate), max(max_rate, rate)
            fill_sum, min_fill, max_fill = fill_sum + fill, min(min_fill, fill), max(max_fill, fill)
            if size >= max(MIN_TYPE_SIZE, MIN_TYPE_FRACTION * role_size):
                type_fill = max(type_fill, fill)
            min_lift = min(min_lift, (sums[0] + 1) / (size * role_size / entity_count + 1))
            # The regression of y on x within the stratum, shrunk by two entities.
            x_mean = (tables.stratum_sums[stratum, 1] - own * x) / size
            x_scatter = tables.stratum_sums[stratum, 2] - own * x * x - size * x_mean**2 + 2
            y_scatter = sums[Y_SQUARE_SUM] - sums[Y_SUM] ** 2 / size + 2
            covariance = sums[XY_SUM] - x_mean * sums[Y_SUM]
            estimate = sums[Y_SUM] / size + covariance / x_scatter * (x - x_mean)
            determination = covariance**2 / x_scatter / y_scatter
            if determination >= best_determination:
                best_estimate, best_determination = estimate, determination
            weight = fill * fill / (1.01 - min(determination, 1)) + 1e-6
            estimate_sum, weight_sum = estimate_sum + weight * estimate, weight_sum + weight
            used += 1
        if not used:
            rate_sum = min_rate = max_rate = np.log(prior)
            min_fill, weight_sum = 0.0, 1.0
        features = (
            rate_sum / max(used, 1),
            min_rate,
            max_rate,
            fill_sum / max(used, 1),
            min_fill,
            max_fill,
            type_fill,
            min_lift,
            best_estimate - np.log1p(count),
            np.floor(5 * best_determination),
            estimate_sum / weight_sum - np.log1p(count),
            float(used),
        )
        for column in range(len(features)):
            out[row, column] = features[column]

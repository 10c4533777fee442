"""Initializes a convolutional query network to approximate a trained ComplEx.

ComplEx's query is a sum of products h_i r_j, and xy = ((x + y)^2 - (x - y)^2) / 4. ReLU filters
with different thresholds approximate each square piecewise linearly, and the linear layer sums
them.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import unfold

from kgdb.graph import Triples
from kgdb.models.base import Rows

SAMPLE_TRIPLE_COUNT = 1000
# Two thresholds for each of the four sign patterns, in each of three pairs of kernel cells.
MIN_FILTERS = 24
INPUT_SIGNS = torch.tensor([[1.0, 1], [-1, -1], [1, -1], [-1, 1]])
# A pair of kernel cells is assigned filters only if it covers this fraction of the products.
MIN_PRODUCT_FRACTION = 0.1
# The query is shifted up by this many standard deviations, so the final ReLU does not clip it.
SHIFT_STD_COUNT = 4


class ConvolutionalNetwork(Protocol):
    """The members of `ConvolutionalModel` that the initialization uses."""

    dim: int
    convolution: nn.Conv2d
    linear: nn.Linear

    def build_images(self, anchor: Tensor, relation: Tensor) -> Tensor: ...

    def get_permutations(self) -> tuple[Tensor, Tensor]: ...


def init_from_complex(model: ConvolutionalNetwork, tables: Rows, triples: Triples) -> None:
    """Set the network's weights, and transform the tables, to approximate ComplEx's scores.

    Does nothing if the image layout or the number of filters allows no approximation.

    Args:
        model: The network, modified in place.
        tables: `entity` and `relation` contain ComplEx's vectors. Both are modified in place.
        triples: Training triples (n, 3), sampled to estimate the distribution of the coordinates.
    """
    entity, relation = tables.entity.cpu(), tables.relation.cpu()
    cell_pairs = list(_select_cell_pairs(model))
    knot_count = (
        model.convolution.out_channels // (len(INPUT_SIGNS) * len(cell_pairs)) if cell_pairs else 0
    )
    if not knot_count:
        return
    sample = torch.from_numpy(triples)[torch.randint(len(triples), (SAMPLE_TRIPLE_COUNT,))]
    x, y = entity[sample[:, 0]].flatten(), relation[sample[:, 1]].flatten()
    # Either vector can occur in either kernel cell, so both need the same scale.
    relation_scale = x.std() / y.std()
    slopes, thresholds, weights = _fit_product_units(x, y * relation_scale, knot_count)
    shift = SHIFT_STD_COUNT * 2**0.5 * (x * y).std()

    filters, biases = model.convolution.weight.flatten(1).cpu(), model.convolution.bias
    assert biases is not None
    linear_weights = torch.zeros(model.dim, len(cell_pairs[0][1]), len(filters))
    for pair_index, (cells, outputs, signs) in enumerate(cell_pairs):
        filter_slice = slice(pair_index * len(weights), (pair_index + 1) * len(weights))
        filters[filter_slice] = 0
        filters[filter_slice, cells] = slopes
        biases[filter_slice] = -thresholds
        linear_weights[outputs, torch.arange(len(outputs)), filter_slice] = (
            signs[:, None] * weights / relation_scale
        )
    # The shift adds a multiple of a candidate's coordinate sum to its score. The last coordinate is
    # repurposed to cancel that term.
    sqrt_dim = model.dim**0.5
    entity = torch.cat([entity[:, :-1], -entity[:, :-1].sum(1, keepdim=True) / sqrt_dim], 1)
    output_biases = torch.cat([shift.expand(model.dim - 1), shift[None] * sqrt_dim])

    entity_order, relation_order = (order.argsort().cpu() for order in model.get_permutations())
    model.convolution.weight.copy_(filters.view_as(model.convolution.weight))
    model.linear.weight.copy_(linear_weights.flatten(1)[entity_order])
    model.linear.bias.copy_(output_biases[entity_order])
    tables.entity.copy_(entity[:, entity_order])
    tables.relation.copy_(relation[:, relation_order] * relation_scale)


def _fit_product_units(x: Tensor, y: Tensor, knot_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the slopes, thresholds and output weights of the ReLU units that best fit x * y."""
    knots = torch.arange(knot_count) / knot_count
    thresholds = (4.5 * (x + y).std() * knots**1.3).repeat_interleave(len(INPUT_SIGNS))
    slopes = INPUT_SIGNS.repeat(knot_count, 1)
    activations = (torch.stack([x, y], 1) @ slopes.T - thresholds).relu()
    # The four units of a threshold share one weight, up to its sign.
    weight_tying = torch.eye(knot_count).kron(INPUT_SIGNS.prod(1, keepdim=True))
    solution = torch.linalg.lstsq(
        activations @ weight_tying, (x * y)[:, None], driver="gelsd"
    ).solution
    return slopes, thresholds, (weight_tying @ solution)[:, 0]


def _select_cell_pairs(model: ConvolutionalNetwork) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Greedily select pairs of kernel cells that cover each of ComplEx's products h_i r_j once.

    Yields:
        The two cell indices and, per filter position, the query coordinate that the product is
        added to and its sign (0 where the position covers no product).
    """
    dim, device = model.dim, model.linear.weight.device
    h, r = (order.argsort().to(device)[None] + 1.0 for order in model.get_permutations())
    patches = unfold(model.build_images(h, -r), model.convolution.kernel_size)
    coordinate_codes = patches.transpose(0, 1).flatten(1).long().cpu()
    pairs = torch.tensor(list(combinations(range(len(coordinate_codes)), 2))).view(-1, 2).long()
    i, j = coordinate_codes[pairs].amax(1) - 1, -coordinate_codes[pairs].amin(1) - 1
    # The last complex coordinate is reserved for cancelling the shift.
    uncovered = (i >= 0) & (j >= 0) & (i // 2 == j // 2) & (i // 2 < (dim - 1) // 2)
    product_ids = 2 * i + j % 2
    while len(pairs) and (counts := uncovered.sum(1)).max() > MIN_PRODUCT_FRACTION * 2 * dim:
        best = int(counts.argmax())
        covered, entity_indices, relation_indices = uncovered[best].clone(), i[best], j[best]
        output_indices = (
            entity_indices - entity_indices % 2 + (entity_indices + relation_indices) % 2
        ) * covered
        yield (
            pairs[best].tolist(),
            output_indices,
            covered * (1.0 - 2 * (entity_indices % 2) * (relation_indices % 2)),
        )
        uncovered &= ~torch.isin(product_ids, product_ids[best, covered])

"""The convolutional query network that ConvE, InteractE and Conv-TransE share."""

import math
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from kgdb.config import Settings
from kgdb.errors import InputError
from kgdb.models import recipes
from kgdb.models.base import (
    Comparators,
    Context,
    Entities,
    Model,
    Operand,
    Rows,
    Side,
    Table,
)
from kgdb.models.layers.complex_initialization import MIN_FILTERS, init_from_complex
from kgdb.models.recipes import Profile

# The maximum number of feature map floats in memory at once during inference.
MAX_FEATURE_FLOATS = 2**22


def choose_grid_shape(dim: int, height: int | None, min_shape: tuple[int, int]) -> tuple[int, int]:
    """Choose the 2D shape into which an embedding is reshaped.

    Args:
        dim: The embedding dimension.
        height: The number of rows, or None for a shape of which two stack to about a square.
        min_shape: The minimum numbers of rows and columns.

    Returns:
        The numbers of rows and columns.

    Raises:
        InputError: If no such shape has `dim` elements.
    """
    min_rows, min_columns = min_shape
    heights = [height] if height else range(math.isqrt(dim // 2), 0, -1)
    for rows in heights:
        if dim % rows == 0 and rows >= min_rows and dim // rows >= min_columns:
            return rows, dim // rows
    if height and height < min_rows:
        raise InputError(f"height must be at least {min_rows} for this kernel, got {height}.")
    valid_dim = round_up_grid_dim(dim, height or max(min_rows, 2), min_columns)
    raise InputError(
        f"dim={dim} cannot be reshaped into a grid of {height or f'{min_rows} or more'} rows and "
        f"{min_columns} or more columns. Use dim={valid_dim}."
    )


def round_up_grid_dim(dim: int, rows: int, min_columns: int) -> int:
    """Round `dim` up to `rows` times an even column count >= max(`min_columns`, 2 * `rows`)."""
    return 2 * rows * math.ceil(max(dim / rows, min_columns, 2 * rows) / 2)


class ConvolutionalModel(Model):
    """Computes the query as relu(W relu(conv(image of h and r))), and scores by inner product.

    A subclass implements `build_images`, and calls `build_layers` from `build`.
    """

    needs_reciprocal = True
    mixed_precision = True
    # Whether each candidate has a bias, and feature dropout drops whole feature maps.
    has_entity_bias: ClassVar[bool] = True

    class Options(Settings):
        filters: int = Field(32, gt=0, le=1024, description="Filters of the convolution")
        kernel: int = Field(3, gt=0, le=31, description="Width of a filter")
        batch_norm: bool = Field(True, description="Normalise the grid, features and query")
        input_dropout: float = Field(0.2, ge=0, lt=1, description="Dropout on the grid")
        feature_dropout: float = Field(0.2, ge=0, lt=1, description="Dropout on the features")
        hidden_dropout: float = Field(0.3, ge=0, lt=1, description="Dropout on the query")

    def build_images(self, anchor: Tensor, relation: Tensor) -> Tensor:
        """Arrange embeddings as the input of the convolution.

        Args:
            anchor: Entity vectors, shape (n, dim).
            relation: Relation vectors, shape (n, dim).

        Returns:
            Padded images, shape (n * images_per_query, channels, height, width).
        """
        raise NotImplementedError

    def get_permutations(self) -> tuple[Tensor, Tensor]:
        """Return the permutations (dim,) that `build_images` applies to h and to r."""
        return torch.arange(self.dim), torch.arange(self.dim)

    def build_layers(
        self, channels: int, kernel_shape: tuple[int, int], position_count: int
    ) -> None:
        """Create the convolution, the linear layer and the optional batch norm layers.

        Args:
            channels: The number of input channels.
            kernel_shape: The height and width of a filter.
            position_count: The number of outputs of one filter per query.
        """
        filter_count = self.options.filters
        self.convolution = nn.Conv2d(channels, filter_count, kernel_shape)
        self.linear = nn.Linear(filter_count * position_count, self.dim)
        sizes = (channels, filter_count, self.dim) if self.options.batch_norm else ()
        self.norms = nn.ModuleList(nn.BatchNorm2d(size) for size in sizes)

    def get_padding(self) -> int:
        """Return the padding on each side that preserves the image size.

        Raises:
            InputError: If the option `kernel` is even.
        """
        if self.options.kernel % 2 == 0:
            raise InputError(
                f"kernel must be odd for symmetric padding, got {self.options.kernel}."
            )
        return int(self.options.kernel // 2)

    def tables(self) -> dict[str, Table]:
        bias = Entities(1, start=torch.zeros_like, penalised=False)
        return {**super().tables(), **({"bias": bias} if self.has_entity_bias else {})}

    def _apply_batch_norm(self, images: Tensor, layer_index: int) -> Tensor:
        """Apply batch norm `layer_index`, if any. A single value uses the running statistics."""
        if not self.norms:
            return images
        # A single value has no batch variance, so the running statistics are used.
        norm = self.norms[layer_index].train(self.training and images[:, 0].numel() > 1)
        normalized: Tensor = norm(images)
        return normalized

    def query(self, anchor: Rows, rel: Rows, side: Side) -> Tensor:
        h, r = anchor.entity.flatten(0, 1), rel.relation.flatten(0, 1)
        chunk_size = (
            len(h) if self.training else max(1, MAX_FEATURE_FLOATS // self.linear.in_features)
        )
        chunks = map(self._compute_queries, torch.split(h, chunk_size), torch.split(r, chunk_size))
        return torch.cat(list(chunks)).view_as(anchor.entity)

    def _apply_convolution(self, images: Tensor) -> Tensor:
        """Convolve `images`, in float64 for inference on an accelerator."""
        if self.training or images.is_cpu:
            features: Tensor = self.convolution(images)
            return features
        # cuDNN defaults to TF32, whose 10-bit mantissa would give different ranks than a CPU.
        weights = (parameter.double() for parameter in self.convolution.parameters())
        return functional.conv2d(images.double(), next(weights), next(weights)).float()

    def _compute_queries(self, h: Tensor, r: Tensor) -> Tensor:
        """Map entity and relation vectors (n, dim) to query vectors (n, dim)."""
        options = self.options
        images = functional.dropout(
            self._apply_batch_norm(self.build_images(h, r), 0), options.input_dropout, self.training
        )
        features = self._apply_convolution(images).contiguous(memory_format=torch.channels_last)
        dropout = functional.dropout2d if self.has_entity_bias else functional.dropout
        features = dropout(
            self._apply_batch_norm(features, 1).relu_(), options.feature_dropout, self.training
        )
        hidden = self.linear(features.permute(0, 2, 3, 1).reshape(len(h), -1)).float()
        hidden = functional.dropout(hidden, options.hidden_dropout, self.training)
        return self._apply_batch_norm(hidden[..., None, None], 2).relu().flatten(1)

    def candidates(self, entity: Rows, rel: Rows, side: Side) -> Operand:
        return (entity.entity, entity.bias) if self.has_entity_bias else entity.entity

    def compare(self, query: Operand, candidates: Operand, using: Comparators) -> Tensor:
        if not self.has_entity_bias:
            return using("dot", query, candidates)
        scores, biases = using("dot", query, candidates[0]), candidates[1].mT
        return scores.add(biases) if torch.is_grad_enabled() else scores.add_(biases)

    def adopt(self, trained: Rows, context: Context) -> None:
        """Copy ComplEx's vectors and, without batch norm, fit the network to its query."""
        super().adopt(trained, context)
        if not self.norms:
            init_from_complex(self, context.tables, context.facts)

    def defaults(self, profile: Profile) -> dict[str, Any]:
        return recipes.get_convolutional_settings(profile, self.can_approximate_complex(profile))

    def can_approximate_complex(self, profile: Profile) -> bool:
        """Return whether the user's settings allow the network to approximate ComplEx."""
        options, has_batch_norm = self.options, "batch_norm" in profile.given and bool(self.norms)
        return options.filters >= MIN_FILTERS and options.kernel >= 3 and not has_batch_norm

"""Tensor operations and table initializers that several models share."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from kgdb.errors import InputError


def as_complex(interleaved: Tensor) -> Tensor:
    """View interleaved real and imaginary parts (..., 2n) as complex numbers (..., n)."""
    return torch.view_as_complex(interleaved.unflatten(-1, (-1, 2)))


def as_real(numbers: Tensor) -> Tensor:
    """View complex numbers (..., n) as interleaved real and imaginary parts (..., 2n)."""
    return torch.view_as_real(numbers.resolve_conj()).flatten(-2)


def get_complex_dim(dim: int) -> int:
    """Return the number of complex coordinates in `dim` floats.

    Raises:
        InputError: If `dim` is odd.
    """
    if dim % 2:
        raise InputError(f"A complex coordinate takes two floats: make dim even, not {dim}.")
    return dim // 2


def dot_rows(left: Tensor, right: Tensor) -> Tensor:
    """Return the row-wise inner products (..., 1) of two tensors (..., dim)."""
    return (left * right).sum(-1, keepdim=True)


def normalize_rows(rows: Tensor) -> Tensor:
    """Scale each vector along the last axis to unit L2 norm."""
    return normalize(rows, dim=-1)


def clip_to_unit_ball(rows: Tensor) -> Tensor:
    """Scale each vector whose L2 norm exceeds 1 to unit norm."""
    return normalize(rows, dim=-1, eps=1)


def compute_norm_penalty(rows: Tensor) -> Tensor:
    """Return max(0, ||x||^2 - 1), shape (...), for vectors x of shape (..., dim)."""
    return (rows.square().sum(-1) - 1).relu()


def resize_rows(rows: Tensor, width: int) -> Tensor:
    """Truncate or zero-pad the last axis to `width`."""
    return rows if rows.shape[-1] == width else pad(rows, (0, width - rows.shape[-1]))


def copy_matching_tables(source: Mapping[str, Tensor], target: Mapping[str, Tensor]) -> None:
    """Copy each table of `source` into the table of the same name in `target`, if there is one.

    Rows are truncated or zero-padded to the target's width.
    """
    for name in source.keys() & target.keys():
        target[name].copy_(resize_rows(source[name], target[name].shape[1]))


def init_identity(table: Tensor) -> Tensor:
    """Return identity matrices in the shape of `table`, (..., rows, columns)."""
    return torch.eye(*table.shape[-2:]).expand_as(table).clone()


def fill_complex_blocks(matrices: Tensor, relations: Tensor) -> None:
    """Overwrite each matrix M with the 2 x 2 diagonal blocks for which h' M t is ComplEx's score.

    Args:
        matrices: Shape (relation_count, dim, dim). Modified in place.
        relations: ComplEx relation vectors, shape (relation_count, dim rounded up to even).
    """
    real, imaginary = relations[:, 0::2], relations[:, 1::2]
    matrices.zero_()
    for row, column, values in ((0, 0, real), (1, 1, real), (0, 1, imaginary), (1, 0, -imaginary)):
        diagonal = matrices[:, row::2, column::2].diagonal(0, 1, 2)
        diagonal.copy_(values[:, : diagonal.shape[1]])


def init_row_ids(table: Tensor) -> Tensor:
    """Return a table of shape (row_count, 1) in which each row contains its index."""
    return torch.arange(len(table), dtype=table.dtype)[:, None]


def project_onto_hyperplane(rows: Tensor, normal: Tensor) -> Tensor:
    """Project each group's vectors onto a hyperplane through the origin.

    Args:
        rows: Shape (groups or 1, members, dim).
        normal: The normal vectors, of any length, shape (groups, 1, dim).

    Returns:
        Shape (groups, members, dim).
    """
    normal = normalize_rows(normal)
    return torch.addcmul(rows, rows @ normal.mT, normal, value=-1)


def apply_matrix(rows: Tensor, matrix: Tensor) -> Tensor:
    """Multiply each group's vectors by the group's matrix.

    Args:
        rows: Shape (groups or 1, members, dim).
        matrix: Shape (groups, 1, output_dim, dim).

    Returns:
        Shape (groups, members, output_dim).
    """
    return rows @ matrix[:, 0].mT

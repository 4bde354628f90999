"""Products with inputs that are mostly zeros, as one-hot columns and word counts are."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

# Finding a nonzero value takes one thread about as long as multiplying it by this many weights.
FINDING = 100


def is_sparse(rows: Tensor, outputs: int) -> bool:
    """Whether `SparseProduct` is the faster way to this many outputs for each row."""
    if rows.requires_grad or not rows.is_cpu or rows.dtype != torch.float32:
        return False
    each = FINDING * torch.get_num_threads() + 4 * outputs
    return int(np.count_nonzero(rows.numpy() != 0)) * each < rows.numel() * outputs


class SparseProduct(torch.autograd.Function):
    """`torch.bmm(rows, weight)`, for rows that need no gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        ctx.blocks = _block_diagonal(rows.numpy())
        return _product(ctx.blocks, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _product(ctx.blocks.tocsc(), gradient)


def _block_diagonal(rows: np.ndarray) -> csr_array:
    members, height, width = rows.shape
    at = np.flatnonzero(rows != 0)
    values, row = rows.take(at), at // width
    starts = np.searchsorted(row, np.arange(members * height + 1))
    columns = at - (row - row // height) * width
    return csr_array((values, columns, starts), (members * height, members * width))


def _product(sparse: Any, dense: Tensor) -> Tensor:
    """A matrix that is stored by columns stands for its transpose."""
    # Unlike the sparse products of torch and SciPy, this kernel has vectors and threads.
    out = F.embedding_bag(
        torch.from_numpy(sparse.indices),
        dense.detach().flatten(0, 1),
        torch.from_numpy(sparse.indptr[:-1]),
        mode="sum",
        per_sample_weights=torch.from_numpy(sparse.data),
    )
    return out.unflatten(0, (len(dense), -1))

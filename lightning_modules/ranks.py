"""Work that several processes divide among themselves."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch import distributed as dist


def across_ranks(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)` on every rank, with each computing only its own rows."""
    ranks, rank = dist.get_world_size(), dist.get_rank()
    if len(x) < ranks:
        return function(x)
    shares = x.tensor_split(ranks)
    own = function(shares[rank])
    padded = own.new_zeros(len(shares[0]), *own.shape[1:])
    padded[: len(own)] = own.detach()
    gathered = [torch.empty_like(padded) for _ in shares]
    dist.all_gather(gathered, padded)
    parts = [part[: len(share)] for part, share in zip(gathered, shares, strict=True)]
    # DDP averages the ranks' gradients, and these shares must add up.
    parts[rank] = parts[rank] + (own - own.detach()) * ranks
    return torch.cat(parts)


def copy_from_rank_zero(network: nn.Module, ranks: int) -> None:
    """DDP leaves buffers apart after the last step, and knows nothing of direct edits."""
    if ranks > 1:
        for value in network.state_dict().values():
            shared = value.contiguous()
            dist.broadcast(shared, 0)
            value.copy_(shared)

"""Count floating-point operations: matrix products, convolutions and the optimiser's steps."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from ..datamodules import DataModule
from ..networks import evaluating
from ..networks.running import device_of, forward

# For each weight and step.
OPTIMISER_FLOPS = {"sgd": 4, "adam": 12, "adamw": 12}
# Kernels that run a whole layer, with the operations for each weight and position.
FUSED_LAYERS = {
    "mkldnn_rnn_layer": 2,
    "mkldnn_rnn_layer_backward": 4,
    "_cudnn_rnn": 2,
    "_cudnn_rnn_backward": 4,
    "_native_multi_head_attention": 2,
    "_transformer_encoder_layer_fwd": 2,
}
# For an m×n matrix with m ≥ n, as rough multiples of mn².
DECOMPOSITIONS = {"_linalg_eigh": 9, "_linalg_svd": 14}
PRICED_ROWS = 64


class Counter(TorchDispatchMode):
    """torch's `FlopCounterMode` rewrites operations, and fails on gradients of inputs."""

    flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out, operation = func(*args, **kwargs or {}), func.overloadpacket
        if operation.__name__ in FUSED_LAYERS:
            given = (one for arg in args for one in (arg if isinstance(arg, list) else [arg]))
            weights = sum(w.numel() for w in given if isinstance(w, nn.Parameter) and w.ndim == 2)
            positions = args[0].numel() // args[0].size(-1)
            self.flops += FUSED_LAYERS[operation.__name__] * positions * weights
        elif operation.__name__ in DECOMPOSITIONS:
            self.flops += DECOMPOSITIONS[operation.__name__] * args[0].numel() * min(args[0].shape)
        elif operation.__name__ == "convolution_backward":
            # torch's formula ignores groups.
            maps, kernel = args[1 if args[7] else 0], args[2][0]
            self.flops += 2 * maps.numel() * kernel.numel() * sum(args[10][:2])
        elif operation in flop_registry:
            self.flops += flop_registry[operation](*args, **kwargs or {}, out_val=out)
        return out


@dataclass
class Meter:
    """Counting is slow, so work that repeats is counted twice, and then taken as known."""

    flops: int = 0
    prices: dict[str, list[int]] = field(default_factory=dict)

    @contextmanager
    def counting(self, repeated: str | None = None, ranks: int = 1) -> Iterator[None]:
        """`repeated` names the work, and `ranks` says how many processes each do as much."""
        prices = self.prices.setdefault(repeated, []) if repeated else []
        # The first time may prepare what the others use.
        if len(prices) < 2:
            with Counter() as counter:
                yield
            prices.append(counter.flops)
        else:
            yield
        self.flops += ranks * prices[-1]


def step_flops(weights: Iterable[Tensor], optimizer: str) -> int:
    return OPTIMISER_FLOPS[optimizer] * sum(w.numel() for w in weights if w.requires_grad)


def row_flops(network: nn.Module, data: DataModule, batch_size: int = PRICED_ROWS) -> float:
    """Of one retained row's forward and backward pass, in a batch of this size."""
    # Only padding makes one row dearer than another.
    rows = np.resize(data.rows.retain, min(batch_size, PRICED_ROWS) if data.padded else 2)
    batch = data.for_network(network).batch(torch.from_numpy(rows), device_of(network))
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    with data.sharing(network), evaluating(network), torch.enable_grad(), Counter() as counter:
        loss = F.cross_entropy(forward(network, batch.x), batch.y)
        if weights:
            torch.autograd.grad(loss, weights, allow_unused=True)
    return counter.flops / len(rows)


@dataclass(frozen=True)
class Outline:
    """How the original was trained, as far as its recipe says.

    Attributes:
        sweeps: Passes over the training rows.
    """

    sweeps: float
    batch_size: int = 64
    optimizer: str = "adam"

    def flops(self, network: nn.Module, data: DataModule) -> int:
        """Of such a training on the retained rows."""
        rows = len(data.rows.retain)
        steps = -(-rows // self.batch_size) * step_flops(network.parameters(), self.optimizer)
        return round(self.sweeps * (rows * row_flops(network, data, self.batch_size) + steps))

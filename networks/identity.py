"""What the cache knows a network by."""

import torch
from torch import Tensor, nn

from ..store.code import code_digest, modules_of
from ..store.hashing import digest, weights_digest
from .taps import evaluating


def identity_of(network: nn.Module, x: Tensor) -> str:
    """A hash of the weights, the layers and their settings, their code, and what they do to `x`.

    The last catches what the others cannot see: hooks, globals, and files that the code reads.
    """
    layers = [
        [name, type(layer).__name__, layer.extra_repr(), _settings(layer)]
        for name, layer in network.named_modules()
    ]
    return digest(
        weights_digest(network.state_dict()),
        layers,
        code_digest(modules_of(network.modules())),
        weights_digest(_behaviour(network, x)),
        [x.device.type, torch.get_float32_matmul_precision(), torch.__version__],
    )


def _settings(layer: nn.Module) -> dict[str, object]:
    return {
        name: value
        for name, value in vars(layer).items()
        if isinstance(value, bool | int | float | str) and name != "training"
    }


def _behaviour(network: nn.Module, x: Tensor) -> dict[str, Tensor]:
    buffers = {name: value.clone() for name, value in network.named_buffers()}
    outputs = {}
    with evaluating(network), torch.no_grad(), torch.autocast(x.device.type, enabled=False):
        for mode in (False, True):
            torch.default_generator.manual_seed(0)
            if x.device.type == "cuda":
                torch.cuda.default_generators[x.device.index].manual_seed(0)
            outputs[str(mode)] = torch.func.functional_call(network.train(mode), buffers, (x,))
    return outputs

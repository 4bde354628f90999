"""What the cache knows a network by."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..store.code import code_digest, modules_of
from ..store.hashing import digest, weights_digest
from .frozen import in_training
from .notes import ATTRIBUTE, noted
from .running import evaluating, forward

# What every module has, and what Vestige puts on some.
MACHINERY = {*vars(nn.Module()), ATTRIBUTE, "_recipe", "_model"}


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
        noted(network, "task"),
        code_digest(modules_of(network.modules())),
        weights_digest(_behaviour(network, x)),
        [x.device.type, torch.get_float32_matmul_precision(), torch.__version__],
    )


def _settings(layer: nn.Module) -> str:
    """Plain attributes, also inside lists, dicts and config objects."""
    own = {name: value for name, value in vars(layer).items() if name not in MACHINERY}
    return _described(own, depth=4)


def _described(value: object, depth: int) -> str:
    if isinstance(value, bool | int | float | str | None):
        return repr(value)
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    if depth == 0 or callable(value) or isinstance(value, Tensor) or len(fields) > 1000:
        return type(value).__name__
    return repr([(str(name), _described(item, depth - 1)) for name, item in fields.items()])


def _behaviour(network: nn.Module, x: Tensor) -> dict[str, Tensor]:
    buffers = {name: value.clone() for name, value in network.named_buffers()}
    outputs = {}
    with evaluating(network), torch.no_grad(), torch.autocast(x.device.type, enabled=False):
        for mode in (False, True):
            torch.default_generator.manual_seed(0)
            if x.device.type == "cuda":
                torch.cuda.default_generators[x.device.index].manual_seed(0)
            outputs[str(mode)] = forward(in_training(network) if mode else network, x)
        for name, value in network.named_buffers():
            value.copy_(buffers[name])
    return outputs

"""Networks from their specs."""

import inspect
from collections.abc import Sequence

import torch
from torch import nn

from ..core.settings import Spec, import_class, instantiate
from .running import call, evaluating

FROM_DATA = ("input_shape", "num_classes")


def build(spec: Spec, input_shape: Sequence[int], num_classes: int, seed: int) -> nn.Module:
    """A new network. Arguments named `input_shape` and `num_classes` come from the data."""
    accepted = set(inspect.signature(import_class(spec["class_path"], nn.Module)).parameters)
    # torchvision's builders take the number of classes through **kwargs.
    if spec["class_path"].startswith("torchvision."):
        accepted.add("num_classes")
    given = {**spec.get("init_args", {}), **spec.get("dict_kwargs", {})}
    known = dict(zip(FROM_DATA, (tuple(input_shape), num_classes), strict=True))
    sizes = {
        name: size
        for name, size in known.items()
        if size and name in accepted and name not in given
    }
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return instantiate(spec, nn.Module, **sizes)


def prefer_channels_last(network: nn.Module, input_shape: Sequence[int]) -> nn.Module:
    """The faster memory layout for convolutions, unless the network's own code cannot take it."""
    if len(input_shape) == 3 and any(isinstance(m, nn.Conv2d) for m in network.modules()):
        try:
            network.to(memory_format=torch.channels_last)
            with evaluating(network), torch.no_grad():
                call(network, torch.zeros(2, *input_shape))
        except (RuntimeError, TypeError, ValueError, IndexError):
            network.to(memory_format=torch.contiguous_format)
    return network


def dense_gradients(network: nn.Module) -> nn.Module:
    """Vestige's optimisers take no sparse gradients."""
    for layer in network.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False
    return network

"""The layers that training leaves alone: their weights, their statistics and their mode."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from .notes import note, noted
from .running import Network


def keep_frozen(network: Network, start: Mapping[str, Tensor] | None = None) -> Network:
    """From now on, the layers without a trainable weight stay in eval mode, and run once a row.

    Their statistics are then never fitted anew, so they must not come from the training rows.
    With the state that training began from as `start`, layers whose statistics moved are left out.
    """

    def search(name: str, layer: nn.Module) -> list[str]:
        flags = [weight.requires_grad for weight in layer.parameters()]
        if name and flags and not any(flags):
            return [] if start is not None and _moved(name, layer, start) else [name]
        children = layer.named_children() if any(flags) else ()
        return [n for own, child in children for n in search(f"{name}.{own}".lstrip("."), child)]

    note(network, frozen=search("", network) or None)
    return network


def frozen_layers(network: nn.Module) -> dict[str, nn.Module]:
    return {name: network.get_submodule(name) for name in noted(network, "frozen") or ()}


def frozen_state(network: nn.Module) -> set[str]:
    """Their names in the state dict."""
    return {
        key
        for name, layer in frozen_layers(network).items()
        for key in layer.state_dict(prefix=f"{name}.")
    }


def in_training(network: nn.Module) -> nn.Module:
    """Train mode, for all but the frozen layers."""
    network.train()
    for part in network.modules():
        for layer in frozen_layers(part).values():
            layer.eval()
    return network


def with_statistics(network: nn.Module, prefix: str = "") -> dict[str, _NormBase]:
    """The normalisation layers that keep running statistics."""
    layers = network.named_modules(prefix=prefix)
    return {n: m for n, m in layers if isinstance(m, _NormBase) and m.track_running_stats}


def _moved(name: str, layer: nn.Module, start: Mapping[str, Tensor]) -> bool:
    return any(
        key not in start or not torch.equal(value, start[key].to(value))
        for inner, norm in with_statistics(layer, name).items()
        for key, value in norm.named_buffers(inner)
        if value.is_floating_point()
    )

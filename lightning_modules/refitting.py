"""The parts of a model that are computed straight from rows, and that no gradient removes."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from ..datamodules import Batch, DataModule
from ..datamodules.preprocessing import Preprocessing
from ..networks import evaluating, preprocessing_of
from ..networks.frozen import in_training, with_statistics
from ..networks.notes import note
from ..networks.running import call, copy_of, device_of, forward
from ..networks.taps import INPUT, hooked, plain_weight


def running_statistics(network: nn.Module) -> dict[str, _NormBase]:
    """The normalisation layers that remember their training rows."""
    with evaluating(network):
        layers = with_statistics(in_training(network))
        return {name: layer for name, layer in layers.items() if layer.training}


def refit_statistics(network: nn.Module, batches: Iterable[Batch]) -> None:
    """Replace the running statistics by the mean over `batches`."""
    layers, seen = list(running_statistics(network).values()), 0
    momenta = [layer.momentum for layer in layers]
    with (
        evaluating(network),
        torch.no_grad(),
        torch.autocast(device_of(network).type, enabled=False),
    ):
        for layer in layers:
            layer.reset_running_stats()
            layer.training = True
        try:
            for x, _ in batches if layers else ():
                seen += len(x)
                for layer in layers:
                    layer.momentum = len(x) / seen
                call(network, x)
        finally:
            for layer, momentum in zip(layers, momenta, strict=True):
                layer.momentum = momentum


@torch.no_grad()
def absorb_statistics(network: nn.Module, batches: Iterable[Batch]) -> None:
    """Give each BatchNorm the statistics of `batches`, and change no output."""
    layers = {
        name + INPUT: layer
        for name, layer in running_statistics(network).items()
        if isinstance(layer, _BatchNorm) and layer.affine and layer.weight.requires_grad
    }
    sums: dict[str, Any] = dict.fromkeys(layers, 0)

    def add(source: str, layer: nn.Module, value: Tensor) -> None:
        channels = value.transpose(0, 1).flatten(1).float()
        sums[source] += torch.stack([channels.pow(power).sum(1) for power in range(3)])

    with evaluating(network), hooked(network, list(layers), add):
        for x, _ in batches:
            call(network, x)
    for source, total in sums.items():
        if isinstance(total, Tensor):
            layer: Any = layers[source]
            mean = total[1] / total[0]
            variance = (total[2] / total[0] - mean**2).clamp(min=0)
            slope = layer.weight / (layer.running_var + layer.eps).sqrt()
            layer.bias += slope * (mean - layer.running_mean)
            layer.weight.copy_(slope * (variance + layer.eps).sqrt())
            layer.running_mean.copy_(mean)
            layer.running_var.copy_(variance)


def other_buffers(network: nn.Module) -> dict[str, Tensor]:
    """Saved values that are neither weights nor a normalisation layer's statistics."""
    saved = network.state_dict().keys()
    return {
        name: value
        for name, value in network.named_buffers()
        if name in saved
        and value.is_floating_point()
        and not isinstance(network.get_submodule(name.rpartition(".")[0]), _NormBase)
    }


def as_before(network: nn.Module, data: DataModule) -> nn.Module:
    """A copy of a network from before the request, which knows its preprocessing."""
    network = copy_of(network)
    if data.preprocessing and not preprocessing_of(network):
        before = data.with_rows(data.rows.before or data.rows).preprocessing
        note(network, preprocessing=before and before.fitted)
    return network


def refit_preprocessing(network: nn.Module, data: DataModule, old: Preprocessing) -> None:
    """Give the network the preprocessing of the retained rows, in place of `old`.

    A first linear layer takes up the difference, so that the network's outputs stay as they were.
    Without one, every input keeps its slot.
    """
    fitted = data.fitted_on(data.rows.retain)
    assert fitted is not None
    new = fitted.as_wide_as(old)
    x = data.with_preprocessing(new).inputs(data.rows.retain[:64], device_of(network))
    source, scale, shift = map(torch.from_numpy, new.conversion_to(old))
    if not _absorb(network, x, source.to(x.device), scale.to(x), shift.to(x)):
        new = fitted.in_place_of(old)
    note(network, preprocessing=new.fitted)


@torch.no_grad()
def _absorb(network: nn.Module, x: Tensor, source: Tensor, scale: Tensor, shift: Tensor) -> bool:
    """Fold `x[:, source] * scale + shift` into the layers that read the input, if that works."""
    old = x[:, source] * scale + shift
    first: dict[str, Any] = {}

    def reads_input(name: str, layer: nn.Module, value: Tensor) -> None:
        if value.shape == old.shape and torch.equal(value.to(old), old):
            first[name] = layer

    linear = [
        name + INPUT
        for name, layer in network.named_modules()
        if type(layer) is nn.Linear
        and plain_weight(layer) is not None
        and layer.weight.requires_grad
    ]
    with evaluating(network):
        with hooked(network, linear, reads_input):
            expected = forward(network, old)
        saved = [(layer, copy.deepcopy(layer.state_dict())) for layer in first.values()]
        for layer in first.values():
            if layer.bias is not None:
                layer.bias += layer.weight @ shift.to(layer.weight)
            layer.weight.copy_(
                torch.zeros_like(layer.weight).index_add(1, source, layer.weight * scale)
            )
        if first and torch.allclose(forward(network, x), expected, rtol=1e-3, atol=1e-3):
            return True
    for layer, state in saved:
        layer.load_state_dict(state)
    return False

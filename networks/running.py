"""Run any `nn.Module` on a batch, whatever form it wants its inputs in and gives its outputs in."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import cache
from typing import Any, TypeVar

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from ..core.errors import InputError
from ..core.inputs import Inputs
from ..core.task import Task
from .notes import note, noted

Network = TypeVar("Network", bound=nn.Module)
# How a network fails on inputs that it was not made for.
FAILURES = (RuntimeError, TypeError, ValueError, IndexError, AttributeError, KeyError)
# Of the networks that `prefix.sharing` is in force for.
SHORTCUTS: dict[nn.Module, Any] = {}


def forward(network: nn.Module, x: Any) -> Tensor:
    """One logit for each class and row."""
    task = task_of(network)
    return (task.in_training() if network.training else task).logits(call(network, x))


def call(network: nn.Module, x: Any) -> Any:
    """The network's own output."""
    shortcut = SHORTCUTS.get(network)
    return shortcut(x) if shortcut and shortcut.applies(x) else call_plainly(network, x)


def call_plainly(network: nn.Module, x: Any) -> Any:
    dtype = next((p.dtype for p in network.parameters() if p.is_floating_point()), None)

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor

    # cuDNN cannot take gradients of a recurrent layer in eval mode.
    awkward = torch.is_grad_enabled() and not network.training
    awkward = awkward and any(isinstance(layer, nn.RNNBase) for layer in network.modules())
    with torch.backends.cudnn.flags(enabled=False) if awkward else nullcontext():
        if not isinstance(x, Inputs):
            return network(cast(x))
        parts, names = x.map(cast).parts, arguments_of(type(network).forward)
        if names is not None and len(names) == 1:
            return network(parts)
        return network(**parts) if isinstance(parts, Mapping) else network(*parts)


@cache
def arguments_of(method: Callable) -> dict[str, bool] | None:
    """Whether each argument after `self` is required. None if it takes any number."""
    _, *arguments = inspect.signature(method).parameters.values()
    if any(a.kind in (a.VAR_POSITIONAL, a.VAR_KEYWORD) for a in arguments):
        return None
    return {a.name: a.default is a.empty for a in arguments}


def task_of(network: nn.Module) -> Task:
    return Task(**noted(network, "task") or {})


def set_task(network: nn.Module, task: Task) -> None:
    note(network, task=None if task == Task() else asdict(task))


def copy_of(network: Network) -> Network:
    """A deep copy, even of layers that keep a computed weight, as the older `weight_norm` does."""
    kept = (value for layer in network.modules() for value in vars(layer).values())
    computed = {id(v): v.detach().clone() for v in kept if isinstance(v, Tensor) and not v.is_leaf}
    return copy.deepcopy(network, computed)


def has_layers(network: nn.Module) -> bool:
    """False for a model that only gives its outputs, such as boosted trees."""
    return next(network.parameters(), None) is not None


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Eval mode for a while. Every layer's own mode and the random streams are put back."""
    modes = [(module, module.training) for module in network.modules()]
    device = device_of(network)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        network.eval()
        try:
            yield
        finally:
            for module, mode in modes:
                module.training = mode


def device_of(network: nn.Module) -> torch.device:
    return next((p.device for p in network.parameters()), torch.device("cpu"))


@contextmanager
def moved(networks: Sequence[nn.Module], device: torch.device) -> Iterator[None]:
    """Lend networks to a device, and put them back."""
    homes = [device_of(network) for network in networks]
    # Parameters that move in inference mode could never be trained again.
    with torch.inference_mode(False):
        try:
            for network in networks:
                network.to(device)
            yield
        finally:
            for network, home in zip(networks, homes, strict=True):
                network.to(home)


def network_in(module: LightningModule) -> nn.Module:
    """The module itself, or its one network if it has no `forward` of its own."""
    if is_overridden("forward", module):
        return module
    networks = [child for child in module.children() if list(child.parameters())]
    if len(networks) != 1:
        raise InputError(f"{type(module).__name__} needs a `forward` that returns its logits.")
    return networks[0]

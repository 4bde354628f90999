"""Read the logits and inner layers of any `nn.Module` in one forward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from ..core.errors import InputError, listing
from ..core.task import Task
from .running import SHORTCUTS, call, evaluating, forward, has_layers, task_of

INPUT = ":input"
WEIGHTED = (nn.Linear, _ConvNd)
# A flattened feature map this wide makes a slow probe and shows no more than its neighbours.
WIDEST_AUTOMATIC = 2048


@contextmanager
def hooked(
    network: nn.Module, sources: Sequence[str], receive: Callable[[str, nn.Module, Tensor], None]
) -> Iterator[None]:
    """Call `receive` with each source: a module's output, or its input as `name:input`."""

    def hook(source: str, module: nn.Module, inputs: tuple, output: object = None) -> None:
        value = inputs if source.endswith(INPUT) else output
        value = value[0] if isinstance(value, tuple) and value else value
        if isinstance(value, Tensor):
            receive(source, module, value)

    modules = dict(network.named_modules())
    with ExitStack() as hooks:
        for source in sources:
            name = source.removesuffix(INPUT)
            if name not in modules:
                known = listing(filter(None, modules), 30)
                raise InputError(f"The network has no layer {name!r}. It has {known}.")
            if source.endswith(INPUT):
                hooks.enter_context(modules[name].register_forward_pre_hook(partial(hook, source)))
            else:
                hooks.enter_context(modules[name].register_forward_hook(partial(hook, source)))
        yield


@contextmanager
def pooling(network: nn.Module, sources: Sequence[str], rows: int) -> Iterator[dict[str, Tensor]]:
    """Collects the sources that give a value for each of so many rows, in the order they run."""
    seen: dict[str, Tensor] = {}

    def keep(source: str, module: nn.Module, value: Tensor) -> None:
        if len(value) == rows:
            seen[source] = pool(module, value)

    with hooked(network, sources, keep):
        yield seen


def pool(module: nn.Module, value: Tensor) -> Tensor:
    """One vector per row: the mean over space or over tokens."""
    if value.ndim <= 2:
        # A copy, because the next layer may work in place.
        return value.reshape(len(value), -1).to(torch.float32, copy=True)
    convolutional = any(isinstance(m, _ConvNd | nn.BatchNorm1d) for m in module.modules())
    if isinstance(module, nn.Linear | nn.LayerNorm) or (value.ndim == 3 and not convolutional):
        return value.float().mean(tuple(range(1, value.ndim - 1)))
    return value.float().mean(tuple(range(2, value.ndim)))


def weighted_layers(network: nn.Module, x: Tensor) -> dict[str, int]:
    """The linear and convolutional layers in the order that they run, with their input widths."""
    names = [name for name, module in network.named_modules() if isinstance(module, WEIGHTED)]
    inputs = pooling(network, [name + INPUT for name in names], len(x))
    with evaluating(network), torch.no_grad(), inputs as seen:
        call(network, x)
    if not seen:
        raise InputError("The network runs no linear or convolutional layer that can be its head.")
    return {source.removesuffix(INPUT): value.shape[1] for source, value in seen.items()}


def find_head(network: nn.Module, x: Tensor, given: str | None = None) -> str | None:
    """The layer whose outputs are the logits, up to a temperature. Not every network has one."""
    if given is None:
        layers = reversed(weighted_layers(network, x))
        return next((name for name in layers if produces(network, name, x)), None)
    if not produces(network, given, x):
        found = find_head(network, x)
        remedy = f"That is {found!r}" if found else "No single layer does, so leave the option out"
        raise InputError(f"--head: the layer {given!r} does not produce the logits. {remedy}.")
    return given


def produces(network: nn.Module, layer: str, x: Tensor, task: Task | None = None) -> bool:
    """Put random values in place of the layer's outputs, and see if they come out as logits."""
    task = replace(task or task_of(network), known=None)
    generator = torch.Generator().manual_seed(0)
    planted: list[Tensor] = []
    pairs: list[Tensor] = []

    def plant(source: str, module: nn.Module, value: Tensor) -> None:
        planted.append(torch.randn(value.shape, generator=generator))
        value.copy_(planted[-1])

    with evaluating(network), torch.no_grad(), hooked(network, [layer], plant):
        for _ in range(4):
            output = call(network, x)
            if len(planted) != 1 or planted[0].numel() != task.scores(output).numel():
                return False
            put = Task().logits(planted.pop().view(len(x), -1))
            pairs.append(torch.stack([task.logits(output).float().cpu(), put]))
    logits = torch.cat(pairs, 1)
    got, put = (logits - logits.mean(2, keepdim=True)).flatten(1)
    return bool(torch.cosine_similarity(got, put, dim=0) > 0.9999)


def plain_weight(layer: nn.Module) -> nn.Parameter | None:
    """None where the weight is computed from others, as under a parametrisation."""
    return dict(layer.named_parameters(recurse=False)).get("weight")


def running_order(network: nn.Module, x: Tensor) -> dict[str, nn.Module]:
    """The innermost modules and those with weights of their own, in the order that they finish."""
    leaves = [
        name
        for name, module in network.named_modules()
        if isinstance(module, WEIGHTED)
        or list(module.parameters(recurse=False))
        or not list(module.children())
        if name and "parametrizations" not in name
    ]
    order: dict[str, nn.Module] = {}
    with (
        evaluating(network),
        torch.no_grad(),
        hooked(network, leaves, lambda *tap: order.update([tap[:2]])),
    ):
        call(network, x)
    return order


@dataclass(frozen=True)
class Taps:
    """Named depths. Each is the concatenation of one or more pooled sources."""

    layers: dict[str, list[str]]

    def read(self, network: nn.Module, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        sources = list(dict.fromkeys(s for group in self.layers.values() for s in group))
        known = shortcut.tapped(x, sources) if (shortcut := SHORTCUTS.get(network)) else {}
        with pooling(network, [s for s in sources if s not in known], len(x)) as seen:
            logits = forward(network, x)
        seen |= known
        if silent := [source for source in sources if source not in seen]:
            raise InputError(f"{listing(silent)} gave no tensor with one entry per row.")
        return logits, {
            name: torch.cat([seen[source] for source in group], 1)
            for name, group in self.layers.items()
        }


def find_taps(network: nn.Module, x: Tensor, layers: Sequence[str] | None = None) -> Taps:
    """The named `layers`, else the network's `tapped_layers`, else three depths found from `x`.

    The automatic depths are inputs of weighted layers, which come after the activation even
    where that is a function and not a module.
    """
    if not has_layers(network):
        return Taps({})
    if layers:
        return Taps({layer: [layer] for layer in layers})
    if declared := getattr(network, "tapped_layers", None):
        return Taps(declared)
    widths = weighted_layers(network, x)
    head = find_head(network, x) or list(widths)[-1]
    body = list(widths)[: list(widths).index(head)]
    inner = [name for name in body[1:] if widths[name] <= WIDEST_AUTOMATIC]
    depths = {}
    if inner:
        depths["early"] = inner[len(inner) // 3]
    if len(inner) > 1:
        depths["middle"] = inner[2 * len(inner) // 3]
    depths["penultimate"] = head
    return Taps({depth: [name + INPUT] for depth, name in depths.items()})


def check_layers(network: nn.Module, x: Tensor, layers: list[str] | None, head: str | None) -> None:
    """Refuse layers that audits could not read."""
    with evaluating(network), torch.no_grad():
        find_taps(network, x, layers).read(network, x)
    find_head(network, x, head)

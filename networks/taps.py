"""Read the logits and inner layers of any `nn.Module` in one forward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from ..core.errors import InputError, listing

INPUT = ":input"
WEIGHTED = (nn.Linear, _ConvNd)
# A flattened feature map this wide makes a slow probe and shows no more than its neighbours.
WIDEST_AUTOMATIC = 2048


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
    widths: dict[str, int] = {}

    def note(source: str, module: nn.Module, value: Tensor) -> None:
        if len(value) == len(x):
            widths[source.removesuffix(INPUT)] = pool(module, value).shape[1]

    with evaluating(network), torch.no_grad(), hooked(network, [n + INPUT for n in names], note):
        network(x)
    if not widths:
        raise InputError("The network runs no linear or convolutional layer that can be its head.")
    return widths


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


def produces(
    network: nn.Module, layer: str, x: Tensor, undo: Callable[[Tensor], Tensor] = lambda z: z
) -> bool:
    """Put random values in place of the layer's outputs, and see if they come out as logits."""
    generator, planted, logits = torch.Generator().manual_seed(0), [], []

    def plant(source: str, module: nn.Module, value: Tensor) -> None:
        planted.append(torch.randn(value.shape, generator=generator))
        value.copy_(planted[-1])

    with evaluating(network), torch.no_grad(), hooked(network, [layer], plant):
        for _ in range(3):
            logits.append(undo(network(x)).float().cpu())
            if len(planted) != len(logits) or planted[-1].numel() != logits[-1].numel():
                return False
    found = torch.cat(logits)
    got, put = (z - z.mean(1, keepdim=True) for z in (found, torch.cat(planted).view_as(found)))
    return bool(torch.cosine_similarity(got.flatten(), put.flatten(), dim=0) > 0.9999)


def running_order(network: nn.Module, x: Tensor) -> dict[str, nn.Module]:
    """The innermost modules, in the order that they finish."""
    leaves = [name for name, module in network.named_modules() if not list(module.children())]
    order: dict[str, nn.Module] = {}
    with (
        evaluating(network),
        torch.no_grad(),
        hooked(network, leaves, lambda *tap: order.update([tap[:2]])),
    ):
        network(x)
    return order


@dataclass(frozen=True)
class Taps:
    """Named depths. Each is the concatenation of one or more pooled sources."""

    layers: dict[str, list[str]]

    def read(self, network: nn.Module, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        seen: dict[str, Tensor] = {}

        def keep(source: str, module: nn.Module, value: Tensor) -> None:
            if len(value) == len(x):
                seen[source] = pool(module, value)

        sources = list(dict.fromkeys(s for group in self.layers.values() for s in group))
        with hooked(network, sources, keep):
            logits = network(x)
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

"""Run a network's frozen first layers once for each row, whichever model asks.

Nothing is cut out of the network. The frozen layers give placeholders, and the first layer after
them, the gate, is handed what they would have given it. A trial shows that this changes nothing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.flop_counter import FlopCounterMode

from .frozen import frozen_layers, in_training
from .row_memory import RowMemory, fingerprint, is_steady, rows_and_tokens
from .running import FAILURES, SHORTCUTS, call_plainly, evaluating
from .taps import INPUT, pooling

# Below this many operations a row, looking it up costs more than running it.
LEAST_FLOPS = 400_000
MOST_PREFIXES = 3

_known: dict[bytes, "Prefix"] = {}


class Reached(Exception):
    """Ends a forward pass early."""


@contextmanager
def sharing(network: nn.Module, example: Callable[[], Any]) -> Iterator[None]:
    """Meanwhile `call` skips the frozen layers for rows that any model has run. On the CPU only.

    `example` gives a few rows of input. The frozen weights must not change meanwhile.
    """
    owner = next((part for part in network.modules() if frozen_layers(part)), None)
    if owner is None or owner in SHORTCUTS or not next(owner.parameters()).is_cpu:
        yield
        return
    # Some layers take no hooks, such as scripted ones.
    with suppress(*FAILURES), _uncounted(), evaluating(owner):
        if (prefix := _prefix_of(owner, example())).gate:
            SHORTCUTS[owner] = Shortcut(owner, prefix)
    try:
        yield
    finally:
        SHORTCUTS.pop(owner, None)


def forget_all() -> None:
    """Free the memory of all rows that were run."""
    _known.clear()


@dataclass
class Prefix:
    """What networks with the same frozen layers share.

    Attributes:
        opening: A hash of how a forward pass on `example` begins.
        gate: Empty if nothing can be shared.
        skipped: The layers that run before it, in order, and their outputs for `example`.
    """

    example: Any
    opening: bytes
    gate: str = ""
    skipped: list[tuple[str, Any]] = field(default_factory=list)
    memory: RowMemory = field(default_factory=RowMemory)


class Shortcut:
    """One network's use of a prefix."""

    def __init__(self, network: nn.Module, prefix: Prefix) -> None:
        self.network, self.prefix, self.gate = network, prefix, network.get_submodule(prefix.gate)
        self.skipped = [network.get_submodule(name) for name, _ in prefix.skipped]
        self.inner = {
            inner: module
            for (name, _), layer in zip(prefix.skipped, self.skipped, strict=True)
            for inner, module in layer.named_modules(prefix=name)
        }
        self.frozen = list(frozen_layers(network).values())
        self.weights = [weight for layer in self.frozen for weight in layer.parameters()]

    def applies(self, x: Any) -> bool:
        return not (
            getattr(x, "requires_grad", False)
            or _row_shape(x) != _row_shape(self.prefix.example)
            or torch.is_autocast_enabled("cpu")
            or any(layer.training for layer in self.frozen)
            or any(weight.requires_grad for weight in self.weights)
            or any(m._forward_hooks or m._forward_pre_hooks for m in self.inner.values())
        )

    def __call__(self, x: Any) -> Any:
        (value,) = self._recall(x, ())
        outputs = (self._placeholder(output, x) for _, output in self.prefix.skipped)

        def hand_over(_: nn.Module, inputs: tuple) -> tuple:
            patches.close()
            return value, *inputs[1:]

        with ExitStack() as patches:
            for layer in set(self.skipped):
                vars(layer)["forward"] = lambda *_, **__: next(outputs)
                patches.callback(vars(layer).pop, "forward")
            patches.enter_context(self.gate.register_forward_pre_hook(hand_over, prepend=True))
            return call_plainly(self.network, x)

    def tapped(self, x: Any, sources: Sequence[str]) -> dict[str, Tensor]:
        """The pooled values of those sources that lie in the prefix."""
        own = [source for source in sources if source.removesuffix(INPUT) in self.inner]
        with suppress(KeyError):
            if own and self.applies(x):
                return dict(zip(own, self._recall(x, own), strict=True))
        return {}

    def run(self, x: Any, sources: Sequence[str] = ()) -> list[Tensor]:
        """The gate's input, or else these pooled sources, by really running the layers."""

        def stop(_: nn.Module, inputs: tuple) -> None:
            seen[""] = inputs[0]
            raise Reached

        with (
            _uncounted(),
            self.gate.register_forward_pre_hook(stop, prepend=True),
            pooling(self.network, sources, len(x)) as seen,
            suppress(Reached),
        ):
            call_plainly(self.network, x)
        return [seen[source] for source in sources or [""]]

    def _recall(self, x: Any, sources: Sequence[str]) -> list[Tensor]:
        return self.prefix.memory.recall(x, tuple(sources), partial(self.run, sources=sources))

    def _placeholder(self, output: Any, x: Any) -> Any:
        """NaN of the right shape, so that any use of it fails the trial."""
        old, new = rows_and_tokens(self.prefix.example), rows_and_tokens(x)

        def like(value: Tensor) -> Tensor:
            shape = [n if was == o else was for was, o, n in zip(value.shape, old, new)]  # noqa: B905
            return value.new_full((), torch.nan).expand(*shape, *value.shape[len(shape) :])

        return _mapped(output, like)


@contextmanager
def _uncounted() -> Iterator[None]:
    """Which model runs a row first is chance, so that work is no part of any model's cost."""
    with _disable_current_modes(), torch.no_grad():
        yield


def _mapped(output: Any, function: Callable[[Tensor], Any]) -> Any:
    if isinstance(output, Mapping):
        # The outputs of Hugging Face's models are dataclasses too, and take keywords only.
        return type(output)(**{name: _mapped(part, function) for name, part in output.items()})
    return apply_to_collection(output, Tensor, function)


def _row_shape(x: Any) -> tuple[int, ...] | None:
    """None for padded text, which may have any length."""
    return None if len(rows_and_tokens(x)) > 1 else x.shape[1:]


def _prefix_of(network: nn.Module, x: Any) -> Prefix:
    layers = frozen_layers(network).values()
    state = [value for layer in layers for value in (*layer.parameters(), *layer.buffers())]
    key = fingerprint(
        [list(frozen_layers(network)), _row_shape(x), torch.get_num_threads()], *state
    )
    found = _known.pop(key, None)
    if found is None or _opening(network, found.example)[0] != found.opening:
        found = _find(network, x)
    _known[key] = found
    if len(_known) > MOST_PREFIXES:
        del _known[next(iter(_known))]
    return found


def _opening(network: nn.Module, x: Any) -> tuple[bytes, list[tuple[str, list]]]:
    """Follow a forward pass up to the first layer that learns or draws.

    Returns a hash of that, and the gates to try: that layer and those around it, from the inside
    out, each with the calls that were over when it began.
    """
    frozen, values = frozen_layers(network), list[Tensor]()
    within = {inner for layer in frozen.values() for inner in layer.modules()}
    over: list[tuple[str, Any]] = []
    under_way: list[tuple[str, list]] = []

    def begin(name: str, layer: nn.Module, inputs: tuple) -> None:
        under_way.append((name, list(over)))
        learns = next(layer.parameters(recurse=False), None) is not None
        if name not in frozen and (learns or "Drop" in type(layer).__name__):
            _mapped(inputs, values.append)
            raise Reached

    def end(name: str, _: nn.Module, __: tuple, output: Any) -> None:
        over[:] = [*under_way.pop()[1], (name, output)]

    with ExitStack() as hooks, suppress(Reached):
        for name, layer in network.named_modules():
            if name and (name in frozen or layer not in within):
                hooks.enter_context(layer.register_forward_pre_hook(partial(begin, name)))
                hooks.enter_context(layer.register_forward_hook(partial(end, name)))
        call_plainly(network, x)
    names = [name for name, _ in (*over, *under_way)]
    return fingerprint(names, *values), under_way[::-1]


def _find(network: nn.Module, x: Any) -> Prefix:
    with FlopCounterMode(display=False) as counter:
        _opening(network, x)
    # Again, because counting changes the rounding of some layers.
    opening, gates = _opening(network, x)
    frozen = {weight for layer in frozen_layers(network).values() for weight in layer.parameters()}
    for gate, skipped in gates if counter.get_total_flops() >= LEAST_FLOPS * len(x) else ():
        prefix = Prefix(x, opening, gate, skipped)
        with suppress(*FAILURES):
            if _changes_nothing(Shortcut(network, prefix), x, frozen):
                return prefix
    return Prefix(x, opening)


def _changes_nothing(shortcut: Shortcut, x: Any, frozen: set[nn.Parameter]) -> bool:
    """In both modes, and even if the other weights were others."""
    network, state = shortcut.network, shortcut.network.state_dict()
    patched = any("forward" in vars(layer) for layer in shortcut.skipped)
    if patched or not is_steady(x, shortcut.run):
        return False
    buffers = {name: value.clone() for name, value in network.named_buffers() if name in state}
    weights = {weight: weight.data for weight in network.parameters() if weight not in frozen}
    shortcut(x)
    try:
        for weight, value in weights.items():
            weight.data = 1.1 * value + 0.01
        results = []
        for mode in (nn.Module.eval, in_training):
            mode(network)
            for run in (shortcut, partial(call_plainly, network)):
                torch.default_generator.manual_seed(0)
                found: list[Tensor] = []
                _mapped(run(x), found.append)
                results.append([*found[:1], torch.rand(1)])
    finally:
        for weight, value in weights.items():
            weight.data = value
        network.eval().load_state_dict(buffers, strict=False)
    pairs = zip(results[0] + results[2], results[1] + results[3], strict=True)
    return all(torch.allclose(ours, plain, 1e-3, 1e-3) for ours, plain in pairs)

"""Several copies of a small network as one, so that they share the cost of each step.

The members' rows are joined along the batch axis. Only layers with weights, statistics or random
draws must then know of the members; the network's own `forward` runs as it is.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .running import call, copy_of, evaluating, forward, set_task, task_of
from .taps import plain_weight


class StackedLinear(nn.Module):
    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        first = layers[0]
        # Inputs first: the gradient then needs no transposing copy.
        weights = torch.stack([layer.weight.detach().T for layer in layers])
        self.weight, self.bias = nn.Parameter(weights, first.weight.requires_grad), None
        if first.bias is not None:
            biases = torch.stack([layer.bias.detach()[None] for layer in layers])
            self.bias = nn.Parameter(biases, first.bias.requires_grad)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(len(self.weight), -1, x.shape[-1])
        out = rows @ self.weight if self.bias is None else self.bias.baddbmm(rows, self.weight)
        return out.view(*x.shape[:-1], -1)

    def member_state(self, k: int) -> dict[str, Tensor]:
        return {"weight": self.weight[k].T} | (
            {} if self.bias is None else {"bias": self.bias[k, 0]}
        )


class StackedDropout(nn.Module):
    """Each member draws from its own generator what it would have drawn alone."""

    def __init__(self, layers: Sequence[nn.Dropout], generators: list[torch.Generator]) -> None:
        super().__init__()
        self.keep, self.generators = 1 - layers[0].p, generators

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.keep == 1:
            return x
        if x.device.type != "cpu":
            return F.dropout(x, 1 - self.keep)
        masks = torch.empty_like(x)
        for mask, generator in zip(masks.chunk(len(self.generators)), self.generators, strict=True):
            mask.bernoulli_(self.keep, generator=generator)
        return x * masks.div_(self.keep)


class SideBySide(nn.ModuleList):
    """The members' own layers, each on its own rows."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(
            [layer(rows) for layer, rows in zip(self, x.chunk(len(self)), strict=True)]
        )

    def member_state(self, k: int) -> dict[str, Tensor]:
        return self[k].state_dict()


class Stack(nn.Module):
    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.generators = [torch.Generator() for _ in members]
        self.joined = copy_of(members[0])
        for name, layer in members[0].named_modules():
            layers: list = [member.get_submodule(name) for member in members]
            if type(layer) is nn.Linear:
                self.joined.set_submodule(name, StackedLinear(layers))
            elif type(layer) is nn.Dropout:
                self.joined.set_submodule(name, StackedDropout(layers, self.generators))
            elif type(layer) in (nn.BatchNorm1d, nn.LayerNorm, nn.Embedding):
                self.joined.set_submodule(name, SideBySide(copy.deepcopy(layers)))

    def forward(self, x: Tensor) -> Tensor:
        return call(self.joined, x)

    def member_state(self, k: int) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": value
            for name, layer in self.joined.named_modules()
            if isinstance(layer, StackedLinear | SideBySide)
            for key, value in layer.member_state(k).items()
        }


def stack(members: Sequence[nn.Module], x: Tensor) -> Stack | None:
    """The members as one, or None unless a trial in train mode shows that nothing changes."""
    first = members[0]
    plain = all(plain_weight(m) is not None for m in first.modules() if isinstance(m, nn.Linear))
    tied = len(first.state_dict()) != _distinct(first)
    if isinstance(first, nn.Linear) or tied or not (plain and isinstance(x, Tensor)):
        return None
    # Each member gets rows of its own, so that any mixing among them shows.
    trial = Stack(members)
    batches = [x[(torch.arange(3) + k) % len(x)] for k in range(len(members))]
    if trial.member_state(0).keys() != first.state_dict().keys():
        return None
    set_task(trial, task_of(first))
    with evaluating(trial), torch.no_grad():
        alone = []
        for k, (member, rows) in enumerate(zip(members, batches, strict=True)):
            torch.default_generator.manual_seed(k)
            trial.generators[k].manual_seed(k)
            alone.append(forward(copy_of(member).train(), rows))
        before, expected = torch.get_rng_state(), torch.cat(alone)
        try:
            together = forward(trial.train(), torch.cat(batches))
        except (RuntimeError, AttributeError, TypeError, ValueError):
            return None
        equal = together.shape == expected.shape and torch.equal(before, torch.get_rng_state())
        return Stack(members) if equal and torch.allclose(together, expected, 1e-3, 1e-4) else None


def _distinct(network: nn.Module) -> int:
    """Fewer than the state dict's entries if weights are tied."""
    return len({value.data_ptr() for value in network.state_dict().values()})

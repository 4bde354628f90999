"""Several copies of a small network as one, so that they share the cost of each step.

The members' rows are joined along the batch axis. Only layers with weights, statistics or random
draws must then know of the members; the network's own `forward` runs as it is.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..core.inputs import as_batch
from .frozen import frozen_layers, frozen_state, in_training
from .notes import note
from .running import FAILURES, call, copy_of, evaluating, forward, set_task, task_of
from .sparse import SparseProduct, is_sparse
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
        sparse = is_sparse(rows, self.weight.shape[-1])
        out = SparseProduct.apply(rows, self.weight) if sparse else rows @ self.weight
        out = out if self.bias is None else out + self.bias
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


class StackedEmbedding(nn.Module):
    def __init__(self, layers: Sequence[nn.Embedding]) -> None:
        super().__init__()
        first = layers[0]
        weights = torch.stack([layer.weight.detach() for layer in layers])
        self.weight = nn.Parameter(weights, first.weight.requires_grad)
        self.padding = first.padding_idx

    def forward(self, x: Tensor) -> Tensor:
        members, size, _ = self.weight.shape
        starts = torch.arange(0, members * size, size, device=x.device)[:, None]
        out = F.embedding(
            (x.reshape(members, -1) + starts).view(x.shape), self.weight.flatten(0, 1)
        )
        if self.padding is None:
            return out
        return torch.where(x[..., None] == self.padding, out.detach(), out)

    def member_state(self, k: int) -> dict[str, Tensor]:
        return {"weight": self.weight[k]}


class StackedBatchNorm(nn.Module):
    """One wide layer, in which each member has channels of its own."""

    def __init__(self, layers: Sequence[nn.BatchNorm1d]) -> None:
        super().__init__()
        self.members, self.wide = len(layers), copy.deepcopy(layers[0])
        for name, value in self.wide.state_dict(keep_vars=True).items():
            if value.ndim:
                value.data = torch.cat([getattr(layer, name).detach() for layer in layers])

    def forward(self, x: Tensor) -> Tensor:
        rows = x.unflatten(0, (self.members, -1)).transpose(0, 1)
        return self.wide(rows.flatten(1, 2)).view(rows.shape).transpose(0, 1).flatten(0, 1)

    def member_state(self, k: int) -> dict[str, Tensor]:
        state = self.wide.state_dict()
        return {name: v.chunk(self.members)[k] if v.ndim else v for name, v in state.items()}


class SideBySide(nn.ModuleList):
    """The members' own layers, each on its own rows."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(
            [layer(rows) for layer, rows in zip(self, x.chunk(len(self)), strict=True)]
        )

    def member_state(self, k: int) -> dict[str, Tensor]:
        return self[k].state_dict()


class Stack(nn.Module):
    """Frozen layers that are the same in all members are there once."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.generators = [torch.Generator() for _ in members]
        self.joined = copy_of(members[0])
        note(self.joined, frozen=_common(members) or None)
        common = {m for layer in frozen_layers(self.joined).values() for m in layer.modules()}
        self.stacked: dict[str, Any] = {}
        for name, layer in list(self.joined.named_modules()):
            layers: list = [member.get_submodule(name) for member in members]
            if layer not in common and (stacked := self._stacked(layers)) is not None:
                self.joined.set_submodule(name, stacked)
                self.stacked[name] = stacked

    def forward(self, x: Any) -> Tensor:
        return call(self.joined, as_batch(x))

    def member_state(self, k: int) -> dict[str, Tensor]:
        state = self.joined.state_dict()
        return {key: state[key] for key in frozen_state(self.joined)} | {
            f"{name}.{key}": value
            for name, layer in self.stacked.items()
            if not isinstance(layer, StackedDropout)
            for key, value in layer.member_state(k).items()
        }

    def _stacked(self, layers: list) -> nn.Module | None:
        first, kind = layers[0], type(layers[0])
        if kind is nn.Linear:
            return StackedLinear(layers) if plain_weight(first) is not None else None
        if kind is nn.Dropout:
            return StackedDropout(layers, self.generators)
        if kind is nn.BatchNorm1d:
            return StackedBatchNorm(layers)
        if kind is nn.Embedding and not (first.max_norm or first.scale_grad_by_freq):
            return StackedEmbedding(layers)
        if kind in (nn.LayerNorm, nn.Embedding, nn.EmbeddingBag, nn.PReLU):
            return SideBySide(copy.deepcopy(layers))
        return None


def can_stack(members: Sequence[nn.Module], x: Any) -> bool:
    """Whether a trial in train mode shows that a `Stack` of these changes nothing."""
    first = members[0]
    if not list(first.children()) or len(first.state_dict()) != _distinct(first):
        return False
    trial = Stack(members)
    if trial.member_state(0).keys() != first.state_dict().keys():
        return False
    set_task(trial, task_of(first))
    # Each member gets rows of its own, so that any mixing among them shows.
    places = [(torch.arange(3) + k) % len(x) for k in range(len(members))]
    with evaluating(trial), torch.no_grad():
        alone = []
        for k, (member, rows) in enumerate(zip(members, places, strict=True)):
            torch.default_generator.manual_seed(k)
            trial.generators[k].manual_seed(k)
            alone.append(forward(in_training(copy_of(member)), x[rows]))
        before, expected = torch.get_rng_state(), torch.cat(alone)
        try:
            together = forward(in_training(trial), x[torch.cat(places)])
        except FAILURES:
            return False
        equal = together.shape == expected.shape and torch.equal(before, torch.get_rng_state())
        return equal and torch.allclose(together, expected, 1e-3, 1e-4)


def _common(members: Sequence[nn.Module]) -> list[str]:
    def same(layers: list[nn.Module]) -> bool:
        first, *others = (layer.state_dict().values() for layer in layers)
        return all(all(map(torch.equal, first, other)) for other in others)

    return [n for n in frozen_layers(members[0]) if same([m.get_submodule(n) for m in members])]


def _distinct(network: nn.Module) -> int:
    """Fewer than the state dict's entries if weights are tied."""
    return len({value.data_ptr() for value in network.state_dict().values()})

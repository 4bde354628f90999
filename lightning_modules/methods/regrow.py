"""Regrow, Vestige's own method: prune what was learned, by depth, and grow it back quickly."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...datamodules import Pass, Split
from ...networks import Parties
from ...networks.taps import plain_weight, weighted_layers
from ..classifier import Optimizer
from ..unlearner import GradientUnlearner

# The share of the original's training that commands give it. Its steps cost a little more.
BUDGET = 0.17
MOMENTUM = 0.8


class Regrow(GradientUnlearner):
    """Mixes each layer with a new one, the deeper the more, and then trains on the retain set.

    Hidden layers move along their orthogonalised momentum, as in Muon (Jordan et al., 2024).
    That recovers accuracy in few steps, and it rewrites the directions that only the forgotten
    class used, which gradient descent on the other classes leaves alone.

    Args:
        sweeps: Passes over the retain set in all; the epochs only divide them. Commands set it to
            17% of the original's epochs, and `weight_decay` to the original's.
        keep: The share of the first layer that survives. It falls to 0 at the last.
        stride: How far a hidden layer moves in the first step, as a share of its size. This and
            `lr`, which serves the other weights, fall to 0 step by step.
    """

    epochs: int = 3
    optimizer: Optimizer = "adam"
    lr: float = 0.01
    sweeps: float = 2.5
    keep: float = 0.8
    stride: float = 0.05

    blind = True
    search = {"stride": (0.01, 0.2), "keep": (0.1, 1)}
    needs_head = True
    needs_untrained = True

    @classmethod
    def defaults(cls, kind: str, recipe: dict[str, Any]) -> dict[str, Any]:
        epochs = max(recipe.get("stop_after") or recipe.get("epochs", 0), 0)
        decay = recipe.get("weight_decay", 0.0) * (recipe.get("optimizer") != "adamw")
        return {"sweeps": round(BUDGET * epochs, 3), "weight_decay": decay} if epochs else {}

    def check(self) -> None:
        super().check()
        self.require_positive("sweeps", "stride")
        self.require(0 <= self.keep <= 1, "keep", "between 0 and 1")

    def prepare(self) -> None:
        names = [
            n for n in weighted_layers(self.network, self.example(self.data)) if n != self.head_name
        ]
        weights = {name: plain_weight(self.network.get_submodule(name)) for name in names}
        # Tied layers count once.
        distinct = {id(w): (n, w) for n, w in weights.items() if w is not None and w.requires_grad}
        distinct.pop(id(plain_weight(self.head_layer)), None)
        self.hidden = dict(distinct.values())

    def begin(self) -> None:
        fresh = self.untrained()
        for name, share in zip(self.hidden, self._shares(), strict=True):
            weight, new = self.hidden[name].data, fresh.get_parameter(f"{name}.weight").data
            size = weight.norm()
            resize(weight.lerp_(resize(new.to(weight), size), 1 - share), size)
            self.resume_state[f"momentum/{name}"] = torch.zeros_like(weight)
        self.reinitialise_layers([self.head_name])
        self.resume_state["steps"] = 0

    def optimised(self) -> list[nn.Parameter]:
        return [p for p in super().optimised() if all(p is not w for w in self.hidden.values())]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Only the hidden layers decay. Without that, their features stay richer than a retrain's.
        optimizer = super().configure_optimizers()
        optimizer.param_groups[0]["weight_decay"] = 0.0
        # `after_step` moves them. In the optimiser, their gradients are unscaled and clipped too.
        hidden = list(self.hidden.values())
        optimizer.add_param_group({"params": hidden, "lr": 0.0, "weight_decay": 0.0})
        return optimizer

    def set_rate(self) -> None:
        self.trainer.optimizers[0].param_groups[0]["lr"] = self.rate(self.current_epoch)

    def passes(self, rows: Split) -> list[Pass]:
        rng = np.random.default_rng(self.seed_for())
        order = np.concatenate([rng.permutation(rows.retain) for _ in range(int(self.sweeps) + 1)])
        count = max(round(self.sweeps * len(rows.retain)), 2 * self.epochs)
        walks = [
            Pass(some, self.batch_size)
            for some in np.array_split(np.resize(order, count), self.epochs)
        ]
        self._steps = sum(self.steps_for(len(walk.sizes())) for walk in walks)
        return walks[self.current_epoch :][:1]

    def rate(self, epoch: int) -> float:
        return super().rate(epoch) * self._left()

    @torch.no_grad()
    def after_step(self) -> None:
        for name, weight in self.hidden.items():
            if (gradient := weight.grad) is not None:
                gradient.add_(weight, alpha=self.weight_decay)
                momentum = self.resumed(f"momentum/{name}").mul_(MOMENTUM).add_(gradient)
                direction = orthogonalised(gradient.add(momentum, alpha=MOMENTUM).flatten(1))
                size = weight.norm()
                step = resize(direction, self.stride * self._left() * size)
                resize(weight.sub_(step.reshape(weight.shape)), size)
        self.resume_state["steps"] += 1
        self.set_rate()

    def _left(self) -> float:
        return max(0, 1 - self.resume_state["steps"] / self._steps)

    def _shares(self) -> list[float]:
        """Each party's encoder has depths of its own. The top model lies below them all."""
        if not isinstance(self.network, Parties):
            return np.linspace(self.keep, 0, len(self.hidden)).tolist()
        owners = Counter(name.split(".")[1] for name in self.hidden if name.startswith("encoders."))
        shares = [s for depth in owners.values() for s in np.linspace(self.keep, 0, depth).tolist()]
        return shares + [0.0] * (len(self.hidden) - len(shares))


def resize(weight: Tensor, size: Tensor) -> Tensor:
    return weight.mul_(size / weight.norm().clamp(min=1e-12))


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1 (Newton–Schulz)."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(4):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x

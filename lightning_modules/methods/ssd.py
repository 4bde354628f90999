"""Selective synaptic dampening (Foster, Schoepf and Brintrup, AAAI 2024)."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..gradients import summed_gradients
from ..one_shot import OneShotUnlearner
from ..strength import Dial


class SSD(OneShotUnlearner):
    """Shrinks the weights that matter far more to the forget set than to all the training data.

    Args:
        alpha: How many times more. By default, the fewest that quality allows.
        dampening: The paper's λ. Lower shrinks them further.
        batch_size: Importance is a squared batch gradient, so this changes the result.
        order: So does the order. The authors read class by class when forgetting one.
    """

    alpha: float | None = None
    dampening: float = 0.2
    batch_size: int = 64
    order: Literal["by_class", "shuffled"] = "by_class"

    presets = {"records": {"dampening": 0.5, "batch_size": 128, "order": "shuffled"}}
    dial = Dial(5.0, for_records=2.5, option="alpha", stronger=-1, helps=("dampening", 0.1))
    search = {"alpha": (0.5, 100), "dampening": (0.05, 5)}

    def check(self) -> None:
        self.require_positive("alpha", "dampening", "batch_size")

    def edit(self) -> None:
        sides = self.data.rows.forget, self.data.rows.train
        forget, everything = self.once("importance", lambda: list(map(self.importance, sides)))
        for name, weight in self.trainable().items():
            weight.data *= self.factor(forget[name], everything[name])

    def factor(self, forget: Tensor, everything: Tensor) -> Tensor:
        assert self.alpha is not None
        shrunk = (self.dampening * everything / forget).clamp(max=1)
        return torch.where(forget > self.alpha * everything, shrunk, 1)

    def importance(self, rows: np.ndarray) -> dict[str, Tensor]:
        rows = rows[np.argsort(self.data.records.y[rows], kind="stable")]
        loader = self.loader(rows, self.batch_size, shuffle=self.order == "shuffled", augment=False)
        totals = summed_gradients(self, loader, torch.square)
        return {name: total / len(loader) for name, total in totals.items()}

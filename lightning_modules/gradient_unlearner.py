"""The bases of the methods that descend a loss."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..datamodules import Pass, Split
from ..datamodules.sampling import sample
from .classifier import UNLIMITED, Classifier, Optimizer
from .gradients import gradient_norm
from .refitting import running_statistics
from .strength import MOST_EPOCHS
from .unlearner import Unlearner

SLOPE_ROWS = 64
COMPANY = 128
# A repair takes about this many steps, however few rows there are.
REPAIR_STEPS = 200


class GradientUnlearner(Unlearner, Classifier):
    """A method that descends a loss. Override `passes` and `loss`.

    Args:
        lr: Learning rate. By default, the highest at which the model's quality holds.
        freeze_batch_norm: Take the steps with BatchNorm in eval mode, so that a batch of
            forgotten rows is not normalised by its own statistics.
    """

    optimizer: Optimizer = "sgd"
    lr: float | None = None  # type: ignore[assignment]
    freeze_batch_norm: bool = False

    def may_change(self, name: str) -> bool:
        limited = self.asked_epochs is not None or self.trainer.max_steps != UNLIMITED
        return super().may_change(name) and not (name == "epochs" and limited)

    def first_trial(self) -> dict[str, Any]:
        first = super().first_trial()
        if self.may_change("epochs") and self.dial.repairs:
            steps = len(self.data.rows.retain) / first.get("batch_size", self.batch_size)
            first["epochs"] = max(self.epochs, min(math.ceil(REPAIR_STEPS / steps), MOST_EPOCHS))
        if self.unbounded and self.optimizer == "sgd":
            steps = len(self.passes(self.data.rows)[0].sizes()) * first.get("epochs", self.epochs)
            first |= self._paced(first["lr"], steps)
        return first

    def _paced(self, reach: float, steps: float) -> dict[str, float]:
        """An ascent speeds up without limit. Clipped to its first gradient, it keeps one pace.

        `reach` is how far it may go in all, as a share of the size of the weights.
        """
        rows = sample(self.data.records, self.data.rows.forget, SLOPE_ROWS, "slope")
        clip = self.clip_norm or float(f"{gradient_norm(self.network, self.data, rows):.3g}") or 1.0
        size = float(nn.utils.get_total_norm(self.trainable().values()))
        return {"lr": reach * size * (1 - self.momentum) / clip / max(steps, 1), "clip_norm": clip}

    def set_modes(self) -> None:
        super().set_modes()
        for module in self.modules():
            if self.freeze_batch_norm and isinstance(module, _BatchNorm):
                module.eval()


class ForgetSetUnlearner(GradientUnlearner):
    """A method that trains on the forget set alone.

    Args:
        company: Retained rows that go through BatchNorm with each batch, and take no part in the
            loss. On its own, a batch of one class is normalised to look like any other.
    """

    company: int = 0

    def check(self) -> None:
        super().check()
        self.require(self.company >= 0, "company", "0 or more")

    def first_trial(self) -> dict[str, Any]:
        wanted = self.may_change("company") and running_statistics(self.network)
        return super().first_trial() | ({"company": COMPANY} if wanted else {})

    def shard_forward(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        if (
            not (self.company and torch.is_grad_enabled() and isinstance(x, Tensor))
            or self.data.padded
        ):
            return super().shard_forward(function, x)
        retain = self.data.rows.retain
        drawn = torch.randint(len(retain), (self.company,), generator=self.generator)
        others = self.data.inputs(retain[drawn.numpy()], x.device)
        return super().shard_forward(function, torch.cat([x, others.to(x)]))[: len(x)]

    def passes(self, rows: Split) -> list[Pass]:
        return [Pass(rows.forget, self.batch_size)]

"""The variants that train."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch, Pass, Split
from ...datamodules.sampling import per_class
from ...networks.running import forward
from ..gradient_unlearner import GradientUnlearner

BATCH_SIZE = 128


class MirageFineTune(GradientUnlearner):
    """Fine-tuning with the optimiser that the other variants share."""

    epochs: int = 5
    batch_size: int = BATCH_SIZE
    lr: float = 1e-3

    @classmethod
    def defaults(cls, kind: str, recipe: dict[str, Any]) -> dict[str, Any]:
        # The text model trains with Adam, and unlearns with it at a tenth of the rate.
        text = {"optimizer": "adam", "lr": cls.lr / 10, "weight_decay": 1e-4}
        return text if recipe.get("optimizer") == "adam" else {}


class MirageAmnesiac(MirageFineTune):
    """Trains on the forget set alone, with labels drawn anew from all classes at every step."""

    def passes(self, rows: Split) -> list[Pass]:
        return [Pass(rows.forget, self.batch_size)]

    def loss(self, batch: Batch) -> Tensor:
        logits = self(batch.x)
        return F.cross_entropy(logits, self.labels(logits.detach(), batch.y))

    def labels(self, logits: Tensor, y: Tensor) -> Tensor:
        return torch.randint(logits.shape[1], y.shape, generator=self.generator).to(y)


class MirageBoundary(MirageAmnesiac):
    """Trains the forget set towards the current model's best wrong class."""

    def labels(self, logits: Tensor, y: Tensor) -> Tensor:
        return logits.scatter(1, y[:, None], -torch.inf).argmax(1)


class MirageUNSIR(MirageFineTune):
    """Ascends for half the epochs, adds noise to all weights, and repairs at a tenth the rate."""

    epochs: int = 10
    clip_norm: float | None = 1.0

    def rate(self, epoch: int) -> float:
        return super().rate(epoch) / (10 if epoch >= self.epochs // 2 else 1)

    def passes(self, rows: Split) -> list[Pass]:
        if self.current_epoch < self.epochs // 2:
            return [Pass(rows.forget, self.batch_size, "forget")]
        return super().passes(rows)

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if self.current_epoch == self.epochs // 2:
            for weight in self.trainable().values():
                weight.data += 0.1 * self.noise_like(weight)
            self.restart_optimizer()

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) * (-1 if batch.phase == "forget" else 1)


class MirageTarget(MirageFineTune):
    """One ascent step on mixed embeddings, then plain descent on five of the retained classes."""

    lr: float = 0.01

    needs_head = True

    def passes(self, rows: Split) -> list[Pass]:
        records = self.data.records
        if rows.classes:
            lowest = np.isin(records.y[rows.retain], np.unique(records.y[rows.retain])[:5])
            sides = [
                per_class(records, s, 40, self.seed_for())
                for s in (rows.forget, rows.retain[lowest])
            ]
        else:
            sides = [
                s[np.argsort(records.y[s], kind="stable")[:40]] for s in (rows.forget, rows.retain)
            ]
        return [Pass(sides[0], self.batch_size, "forget"), Pass(sides[1], self.batch_size)]

    def loss(self, batch: Batch) -> Tensor:
        # Mixing pairs rows across the batch, and the data is tiny, so every rank does all of it.
        self._sharding = False
        if batch.phase != "forget":
            return super().loss(batch)
        embeddings, top = self.bottom_and_top(batch.x)
        share = float(torch.rand((), generator=self.generator))
        partner = torch.randperm(len(batch.y), generator=self.generator)
        logits = forward(top, torch.lerp(embeddings[partner], embeddings, share))
        own, other = (F.cross_entropy(logits, y) for y in (batch.y, batch.y[partner]))
        return -(share * own + (1 - share) * other)

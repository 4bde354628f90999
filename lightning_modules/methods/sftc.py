"""SFTC (Perifanis, Karypidis, Komodakis and Efraimidis, EICC 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch, Pass, Split
from ..classifier import Optimizer
from ..gradient_unlearner import GradientUnlearner
from ..losses import divergence, without
from ..strength import COSINE, LONGER, Dial


class SFTC(GradientUnlearner):
    """Follows the original on retained rows, and random, unsure logits on forgotten ones.

    Args:
        temperature: Softens targets and outputs.
        confusion: Share of forgotten rows whose target favours a random class. At 0 each keeps
            its label, so a class is not erased; at 1 no class is favoured.
        mask_classes: The random targets never name a forgotten class.
    """

    epochs: int = 2
    optimizer: Optimizer = "adam"
    temperature: float = 1.0
    confusion: float = 1.0
    mask_classes: bool = True

    presets = {"records": {"epochs": 4, "confusion": 0.0}}
    dial = Dial(0.003, for_records=0.001, others=COSINE, helps=LONGER)

    def check(self) -> None:
        super().check()
        self.require_positive("temperature")
        self.require(0 <= self.confusion <= 1, "confusion", "between 0 and 1")

    def passes(self, rows: Split) -> list[Pass]:
        return [Pass(rows.train, self.batch_size)]

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        # A row comes up once in an epoch, so its target can be drawn now.
        rows = self.data.rows.forget
        drawn = self.random_logits(
            torch.from_numpy(self.data.records.y[rows]), self.data.num_classes
        )
        drawn = without(drawn, self.data.rows.classes) if self.mask_classes else drawn
        self.forget_rows, self.drawn = torch.from_numpy(rows).to(self.device), drawn.to(self.device)

    def loss(self, batch: Batch) -> Tensor:
        places = torch.searchsorted(self.forget_rows[:-1], batch.rows)
        logits = self(batch.x)
        targets = torch.where(
            batch.forget[:, None], self.drawn[places], self.original_logits(batch)
        )
        kept = ~batch.forget
        errors = F.cross_entropy(logits, batch.y, reduction="none") * kept
        return errors.sum() / kept.sum().clamp(min=1) + divergence(
            targets, logits, self.temperature
        )

    def random_logits(self, labels: Tensor, classes: int) -> Tensor:
        n = len(labels)
        logits = torch.randn(n, classes, generator=self.generator).abs()
        if self.confusion == 1:
            return logits
        favoured = labels.clone()
        if self.confusion > 0:
            confused = torch.randperm(n, generator=self.generator)[
                : max(1, int(self.confusion * n))
            ]
            favoured[confused] = torch.randint(classes, confused.shape, generator=self.generator)
        while (behind := logits.argmax(1) != favoured).any():
            boost = 0.5 + 0.5 * torch.rand(n, generator=self.generator)
            logits[torch.arange(n), favoured] += boost * behind
        return logits

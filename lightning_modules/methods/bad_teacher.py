"""Bad teaching (Chundawat, Tarun, Mandal and Kankanhalli, AAAI 2023)."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...datamodules import Batch, Pass, Split
from ...datamodules.sampling import sample
from ...networks.running import forward
from ..classifier import Optimizer
from ..gradient_unlearner import GradientUnlearner
from ..losses import divergence, without
from ..strength import LONGER, Dial


class BadTeacher(GradientUnlearner):
    """Follows the original on retained rows, and an untrained network on forgotten ones.

    Args:
        retain_share: The share of the retain set to train on.
        temperature: Softens all three models' outputs.
        mask_classes: The untrained network never names a forgotten class.
    """

    epochs: int = 1
    batch_size: int = 256
    optimizer: Optimizer = "adam"
    retain_share: float = 0.3
    temperature: float = 1.0
    mask_classes: bool = True

    dial = Dial(
        0.002,
        others={"schedule": "cosine", "epochs": 3, "batch_size": 64, "retain_share": 1.0},
        helps=LONGER,
        repairs=True,
    )
    needs_untrained = True

    def check(self) -> None:
        super().check()
        self.require_positive("temperature")
        self.require(0 <= self.retain_share <= 1, "retain_share", "between 0 and 1")

    def on_fit_start(self) -> None:
        super().on_fit_start()
        # In a partial, the network is no submodule.
        self.ignorant = partial(forward, network := self.untrained().eval().requires_grad_(False))
        self.share_prefix(network)

    def passes(self, rows: Split) -> list[Pass]:
        count = round(self.retain_share * len(rows.retain))
        some = sample(self.data.records, rows.retain, count, self.seed_for())
        return [Pass(np.union1d(some, rows.forget), self.batch_size)]

    def loss(self, batch: Batch) -> Tensor:
        bad = self.shard_forward(self.ignorant, batch.x)
        bad = without(bad, self.data.rows.classes) if self.mask_classes else bad
        targets = torch.where(batch.forget[:, None], bad, self.original_logits(batch))
        return divergence(targets, self(batch.x), self.temperature) / targets.shape[1]

"""UNSIR (Tarun, Chundawat, Mandal and Kankanhalli, IEEE TNNLS 2023)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch, Pass, Split
from ...datamodules.sampling import per_class
from ...networks.running import forward
from ..classifier import Optimizer
from ..gradient_unlearner import GradientUnlearner
from ..strength import LONGER, Dial

NOISE_STEPS, NOISE_RATE, NOISE_COPIES = 40, 0.1, 20


class UNSIR(GradientUnlearner):
    """One epoch impairs the model with the noise least like the class; the others repair it.

    It never reads the forget set.

    Args:
        repair_factor: The learning rate is multiplied by this for the repair.
        noise_rows: Noise inputs to learn for each forgotten class.
        rows_per_class: Retained rows of each class to train on.
    """

    epochs: int = 2
    batch_size: int = 256
    optimizer: Optimizer = "adam"
    repair_factor: float = 0.5
    noise_rows: int = 256
    rows_per_class: int = 1000

    blind = True
    kinds = ("classes",)
    dial = Dial(
        0.01,
        others={"schedule": "cosine", "batch_size": 64, "noise_rows": 32},
        helps=LONGER,
        repairs=True,
    )
    needs_input_gradients = True

    def check(self) -> None:
        super().check()
        self.require_positive("repair_factor", "noise_rows", "rows_per_class")

    def begin(self) -> None:
        self.resume_state |= self.once("noise", self.learn_noise)

    def learn_noise(self) -> dict[str, Tensor]:
        labels = torch.tensor(self.data.rows.classes).repeat_interleave(self.noise_rows)
        noise = torch.randn(len(labels), *self.data.input_shape, generator=self.generator)
        noise, labels = noise.to(self.device).requires_grad_(), labels.to(self.device)
        optimizer = torch.optim.Adam([noise], NOISE_RATE)
        for _ in range(NOISE_STEPS):
            optimizer.zero_grad()
            noise_loss(forward(self.teacher, noise), noise, labels).backward()
            optimizer.step()
        return {"noise": noise.detach(), "noise_labels": labels}

    def rate(self, epoch: int) -> float:
        return super().rate(epoch) * (self.repair_factor if epoch else 1)

    def passes(self, rows: Split) -> list[Pass]:
        some = per_class(self.data.records, rows.retain, self.rows_per_class, self.seed_for())
        if self.current_epoch > 0:
            return [Pass(some, self.batch_size)]
        # Noise fills its share of every batch, as if shuffled in.
        self._noise_per_row = NOISE_COPIES * self.noise_rows * len(rows.classes) / len(some)
        return [Pass(some, max(1, round(self.batch_size / (1 + self._noise_per_row))), "impair")]

    def loss(self, batch: Batch) -> Tensor:
        x, y = batch
        if batch.phase == "impair":
            count = max(1, round(self._noise_per_row * len(y)))
            drawn = torch.randint(
                len(self.resume_state["noise"]), (count,), generator=self.generator
            )
            x = torch.cat([x, self.resumed("noise")[drawn]])
            y = torch.cat([y, self.resumed("noise_labels")[drawn]])
        return F.cross_entropy(self(x), y)

    def end_epoch(self) -> None:
        if self.current_epoch == 0:
            self.restart_optimizer()


def noise_loss(logits: Tensor, noise: Tensor, labels: Tensor) -> Tensor:
    return -F.cross_entropy(logits, labels) + 0.1 * noise.flatten(1).square().sum(1).mean()

"""SalUn (Fan et al., ICLR 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch, Pass, Split
from ..gradient_unlearner import GradientUnlearner
from ..gradients import summed_gradients
from ..strength import COSINE, LONGER, Dial


class SalUn(GradientUnlearner):
    """Trains with random labels on the forget set, in the weights most salient to it.

    Args:
        salient: The share of all weights that may move. 1 is the random-label baseline.
    """

    epochs: int = 2
    batch_size: int = 256
    weight_decay: float = 5e-4
    salient: float = 0.5

    presets = {"records": {"epochs": 5}}
    dial = Dial(0.01, others=COSINE, helps=LONGER)

    def check(self) -> None:
        super().check()
        self.require(0 < self.salient <= 1, "salient", "above 0 and at most 1")

    def begin(self) -> None:
        loader = self.loader(self.data.rows.forget, self.batch_size, "mask", augment=False)
        for name, mask in salient_masks(summed_gradients(self, loader), self.salient).items():
            self.resume_state[f"mask/{name}"] = mask

    def passes(self, rows: Split) -> list[Pass]:
        return [Pass(rows.forget, self.batch_size, "forget"), Pass(rows.retain, self.batch_size)]

    def loss(self, batch: Batch) -> Tensor:
        logits, labels = self(batch.x), batch.y
        if batch.phase == "forget":
            labels = torch.randint(logits.shape[1], labels.shape, generator=self.generator).to(
                labels
            )
        return F.cross_entropy(logits, labels)

    def after_step(self) -> None:
        # Masking the gradient is not enough: weight decay would still move the others.
        for name, weight in self.trainable().items():
            mask, before = self.resumed(f"mask/{name}"), self.teacher.get_parameter(name)
            torch.where(mask, weight.data, before.to(weight), out=weight.data)


def salient_masks(gradients: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    """The `share` of all entries whose gradients are largest in size."""
    sizes = torch.cat([gradient.abs().flatten() for gradient in gradients.values()])
    chosen = torch.zeros_like(sizes, dtype=torch.bool)
    chosen[sizes.argsort(descending=True, stable=True)[: int(share * len(sizes))]] = True
    parts = chosen.split([gradient.numel() for gradient in gradients.values()])
    return {n: part.view(g.shape) for (n, g), part in zip(gradients.items(), parts, strict=True)}

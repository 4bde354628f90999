"""Boundary shrinking (Chen, Gao, Liu, Peng and Wang, CVPR 2023)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch
from ...datamodules.pixels import PixelData
from ...networks.running import forward
from ..gradient_unlearner import ForgetSetUnlearner
from ..losses import without
from ..strength import Dial


class BoundaryShrink(ForgetSetUnlearner):
    """Relabels each forgotten row as the original sees it after one adversarial step.

    Args:
        step: Size of that step: in pixels from 0 to 1, or else in each feature's standard
            deviation within the batch.
        mask_classes: A row never keeps the label of a forgotten class, however short the step.
    """

    epochs: int = 10
    step: float = 0.25
    mask_classes: bool = True

    dial = Dial(0.001)
    search = {"lr": (1e-6, 0.1), "step": (0.03, 1)}
    needs_input_gradients = True

    def check(self) -> None:
        super().check()
        self.require_positive("step")

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(self(batch.x), self.nearest_labels(batch.x, batch.y))

    def nearest_labels(self, x: Tensor, y: Tensor) -> Tensor:
        probe = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(F.cross_entropy(forward(self.teacher, probe), y), probe)
        step = self.step * slope.sign()
        if isinstance(self.data, PixelData) and self.data.feeder is None:
            mean, std = self.data.statistics(x)
            pixels = (x * std + mean + step).clamp(0, 1)
            logits = self.teach(((pixels * 255).round() / 255 - mean) / std)
        else:
            logits = self.teach(x + step * (x.std(0) if len(x) > 1 else 1))
        return (without(logits, self.data.rows.classes) if self.mask_classes else logits).argmax(1)

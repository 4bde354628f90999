"""Gradient ascent (Golatkar, Achille and Soatto, CVPR 2020)."""

from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch
from ..unlearner import ForgetSetUnlearner


class NegGrad(ForgetSetUnlearner):
    """Maximises cross-entropy on the forget set."""

    epochs: int = 60
    batch_size: int = 32

    searched_with = {"epochs": 8}
    usual = (0.03, 0.03)

    @property
    def unbounded(self) -> bool:
        return True

    def loss(self, batch: Batch) -> Tensor:
        return -F.cross_entropy(self(batch.x), batch.y)

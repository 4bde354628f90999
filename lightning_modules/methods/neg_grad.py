"""Gradient ascent (Golatkar, Achille and Soatto, CVPR 2020)."""

from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch
from ..gradient_unlearner import ForgetSetUnlearner
from ..strength import Dial


class NegGrad(ForgetSetUnlearner):
    """Maximises cross-entropy on the forget set."""

    epochs: int = 60
    batch_size: int = 32

    dial = Dial(0.03, others={"epochs": 8})

    @property
    def unbounded(self) -> bool:
        return True

    def loss(self, batch: Batch) -> Tensor:
        return -F.cross_entropy(self(batch.x), batch.y)

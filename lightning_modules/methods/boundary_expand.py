"""Boundary expanding (Chen, Gao, Liu, Peng and Wang, CVPR 2023)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...datamodules import Batch
from ..gradient_unlearner import ForgetSetUnlearner
from ..strength import Dial


class BoundaryExpand(ForgetSetUnlearner):
    """Sends the forgotten rows to an extra class, which is no part of the delivered network."""

    epochs: int = 10

    presets = {"records": {"epochs": 5}}
    dial = Dial(0.001)
    needs_head = True

    def prepare(self) -> None:
        self.extra = nn.Linear(self.head_layer.in_features, 1, dtype=self.head_layer.weight.dtype)

    def begin(self) -> None:
        # Xavier-normal, for a head that has one more output.
        fans = self.head_layer.in_features + self.head_layer.out_features + 1
        drawn = torch.randn(self.extra.weight.shape, generator=self.generator)
        self.extra.load_state_dict({"weight": drawn * (2 / fans) ** 0.5, "bias": torch.zeros(1)})

    def loss(self, batch: Batch) -> Tensor:
        logits, features = self.with_features(batch.x)
        widened = torch.cat([logits, self.extra(features)], 1)
        return F.cross_entropy(widened, torch.full_like(batch.y, logits.shape[1]))

"""Loss terms that several methods use."""

import torch
from torch import Tensor
from torch.nn import functional as F


def divergence(teacher: Tensor, student: Tensor, temperature: float = 1.0) -> Tensor:
    """Batch mean of KL(softmax(teacher / T) ‖ softmax(student / T)), from logits."""
    target = F.softmax(teacher / temperature, 1)
    return F.kl_div(F.log_softmax(student / temperature, 1), target, reduction="batchmean")


def without(targets: Tensor, classes: tuple[int, ...]) -> Tensor:
    """Logits that give these classes no chance. Even targets would leave them one in every K."""
    return targets.index_fill(1, targets.new_tensor(classes, dtype=torch.long), -torch.inf)

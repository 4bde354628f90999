"""Fine-tuning (Golatkar, Achille and Soatto, CVPR 2020)."""

from ..gradient_unlearner import GradientUnlearner
from ..strength import COSINE, LONGER, Dial


class FineTune(GradientUnlearner):
    """Goes on training on the retain set. It never reads the forget set."""

    epochs: int = 3
    weight_decay: float = 0.0005
    momentum: float = 0.9

    blind = True
    presets = {"records": {"epochs": 10, "weight_decay": 0.005}}
    dial = Dial(0.05, others=COSINE, helps=LONGER)

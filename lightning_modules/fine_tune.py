"""Fine-tuning (Golatkar, Achille and Soatto, CVPR 2020)."""

from .unlearner import GradientUnlearner


class FineTune(GradientUnlearner):
    """Goes on training on the retain set. It never reads the forget set."""

    epochs: int = 10
    lr: float = 0.01
    momentum: float = 0.0

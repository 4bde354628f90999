"""Fine-tuning (Golatkar, Achille and Soatto, CVPR 2020)."""

from ..unlearner import GradientUnlearner


class FineTune(GradientUnlearner):
    """Goes on training on the retain set. It never reads the forget set."""

    epochs: int = 3
    weight_decay: float = 0.0005
    momentum: float = 0.9

    blind = True
    presets = {"records": {"epochs": 10, "weight_decay": 0.005}}
    searched_with = {"schedule": "cosine"}
    usual = (0.05, 0.05)

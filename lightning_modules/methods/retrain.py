"""Exact unlearning: the yardstick for every other method."""

from typing import Any

from ..classifier import Optimizer
from ..exact import ExactUnlearner


class Retrain(ExactUnlearner):
    """Trains a new network on the retain set. Commands give it the original's recipe.

    Args:
        lr: Learning rate.
    """

    optimizer: Optimizer = "adam"
    lr: float = 1e-3

    @classmethod
    def defaults(cls, kind: str, recipe: dict[str, Any]) -> dict[str, Any]:
        return recipe

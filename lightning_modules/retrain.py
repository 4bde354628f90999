"""Exact unlearning: the yardstick for every other method."""

from typing import Any

from .classifier import Optimizer
from .unlearner import GradientUnlearner


class Retrain(GradientUnlearner):
    """Trains a new network on the retain set. Commands give it the original's recipe."""

    optimizer: Optimizer = "adam"

    @classmethod
    def defaults(cls, kind: str, recipe: dict[str, Any]) -> dict[str, Any]:
        return recipe

    def begin(self) -> None:
        self.network.load_state_dict(self.untrained().state_dict())

"""Train to a chosen amount of overfitting."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer

from ..auditing import Metrics
from ..core.errors import InputError
from .monitor import EpochAudit


class StopAtGap(EpochAudit):
    """Stops after the first epoch whose training accuracy is `gap` above its held-out accuracy."""

    def __init__(self, gap: float) -> None:
        super().__init__()
        if not 0 < gap < 1:
            raise InputError(f"The target gap is a share between 0 and 1, not {gap}.")
        self.gap, self.latest = gap, 0.0

    @property
    def reason(self) -> str:
        outcome = "reached" if self.latest >= self.gap else "fell short of"
        return f"The generalisation gap of {self.latest:.3f} {outcome} the target of {self.gap}."

    def on_reading(self, trainer: Trainer, epoch: int, metrics: Metrics) -> None:
        if epoch and {"accuracy/retain", "accuracy/test"} <= metrics.keys():
            self.latest = metrics["accuracy/retain"] - metrics["accuracy/test"]
            trainer.should_stop |= self.latest >= self.gap

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        trainer.should_stop |= self.latest >= self.gap

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.latest = state_dict["latest"]

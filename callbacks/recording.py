"""A run's `metrics.csv`."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from ..auditing import Metrics
from ..store.tables import write_csv
from .monitor import EpochAudit


class History(EpochAudit):
    """Keeps one row of metrics per epoch, and mirrors them in a CSV file if given a path."""

    def __init__(self, path: Path | None = None) -> None:
        super().__init__()
        self.path = path
        self.rows: list[dict[str, float]] = []
        self.levels: dict[str, float] = {}
        self.absent: dict[str, str] = {}

    def on_reading(self, trainer: Trainer, epoch: int, metrics: Metrics) -> None:
        self.rows.append({"epoch": epoch, **metrics})
        self.levels, self.absent = dict(self.monitor.levels), metrics.absent
        if self.path and trainer.is_global_zero:
            write_csv(self.path, self.rows)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "levels": self.levels, "absent": self.absent}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

"""A stock Trainer for a module that is not one of Vestige's."""

import warnings
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from .options import as_list
from .trainers import TERMINATED, unprompted


def alone(options: dict[str, Any]) -> Trainer:
    """On one device, whatever cluster this process belongs to."""
    plugins = [p for p in as_list(options.get("plugins")) if not isinstance(p, ClusterEnvironment)]
    fixed: dict[str, Any] = {
        "devices": 1,
        "enable_model_summary": False,
        "plugins": [*plugins, LightningEnvironment()],
    }
    with warnings.catch_warnings(action="ignore"):
        return Trainer(**options | fixed)


def fit_plainly(trainer: Trainer, module: LightningModule, data: Any) -> None:
    """`data` is a loader or a datamodule."""
    with unprompted(), warnings.catch_warnings(action="ignore"):
        trainer.fit(module, data)
    if trainer.received_sigterm:
        raise SystemExit(TERMINATED)

"""The base of methods that edit the weights once, without a training loop."""

import torch

from ..datamodules import Batch, Pass, Split
from .unlearner import Unlearner


class OneShotUnlearner(Unlearner):
    """Override `edit`. It runs in eval mode, as the single step of a single epoch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.automatic_optimization = False

    def edit(self) -> None:
        raise NotImplementedError

    def passes(self, rows: Split) -> list[Pass]:
        return [Pass(rows.retain[:2], 2)]

    def set_modes(self) -> None:
        self.eval()

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        # An edit shares out whole batches instead, and works in full precision.
        self._sharding = False
        with torch.autocast(self.device.type, enabled=False), self.counting():
            self.edit()

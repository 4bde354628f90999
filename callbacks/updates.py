"""Log the steps that Amnesiac unlearning will subtract."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from ..datamodules import Batch
from ..store.files import snapshot
from ..store.hashing import digest, weights_digest


class LogUpdates(Callback):
    """Sums the change in each weight over the steps whose batch holds one of the `forget` rows."""

    def __init__(self, forget: np.ndarray) -> None:
        self.forget = forget
        self.sums: dict[str, torch.Tensor] = {}
        self._before: dict[str, torch.Tensor] = {}

    def log_for(self, network: torch.nn.Module) -> dict[str, Any]:
        """What `Amnesiac(updates=...)` reads, for the network as it finished training."""
        weights = weights_digest(network.state_dict())
        return {"sums": self.sums, "forget": digest(self.forget), "weights": weights}

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        if not self._before and np.isin(batch.rows.cpu(), self.forget).any():
            self._before, self._step = _weights(pl_module), trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # With accumulated gradients, the step comes some batches later.
        if self._before and trainer.global_step > self._step:
            for name, weight in _weights(pl_module).items():
                self.sums[name] = self.sums.get(name, 0) + (weight - self._before[name])
            self._before = {}

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self.sums}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sums = state_dict["sums"]


def _weights(module: Any) -> dict[str, torch.Tensor]:
    return snapshot(dict(module.network.named_parameters()))

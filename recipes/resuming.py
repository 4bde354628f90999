"""The checkpoint that an interrupted run resumes from."""

import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from ..store.files import read_tensors, write_tensors
from ..store.run import Run


class Resumable(Checkpoint):
    """Saves one checkpoint at the end of an epoch, at most every `seconds` and after the last."""

    def __init__(self, path: Path, seconds: float = 2.0) -> None:
        self.path, self.seconds = path, seconds
        self._saved = time.monotonic()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        trainer.strategy.checkpoint_io = AtomicCheckpoints()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epochs = getattr(pl_module, "total_epochs", trainer.max_epochs)
        last = trainer.should_stop or trainer.current_epoch + 1 == epochs
        if trainer.strategy.broadcast(last or time.monotonic() - self._saved >= self.seconds):
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved = time.monotonic()


def keep_only_delivered(run: Run) -> None:
    """Strip a finished run's checkpoint of earlier epochs, and of all that came from its rows."""
    checkpoint = read_tensors(run.checkpoint) if run.checkpoint.exists() else {}
    if checkpoint.get("callbacks"):
        for optimizer in checkpoint.get("optimizer_states", ()):
            optimizer["state"] = {}
        kept = checkpoint["vestige"]["kept"]
        checkpoint["vestige"]["kept"] = {k: kept[k] for k in ("seconds", "epochs", "diverged")}
        # A recipe's model has no file of Vestige's, and so no weights to put here.
        weights = run.weights() if "weights.pt" in run.manifest.files else {}
        state = {f"network.{name}": value for name, value in weights.items()}
        write_tensors(run.checkpoint, checkpoint | {"state_dict": state, "callbacks": {}})


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own writer goes through the system's temporary folder, and may then copy."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        write_tensors(Path(path), checkpoint)

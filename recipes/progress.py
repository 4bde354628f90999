"""A progress bar that costs next to nothing per step."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar

from ..core.progress import Progress

SHOWN = ("accuracy/forget", "accuracy/test")
FORMAT = "{desc}: {percentage:3.0f}%|{bar}| epoch {n:.1f}/{total} [{elapsed}<{remaining}{postfix}]"


class EpochBar(ProgressBar):
    """One bar for the whole run."""

    def __init__(self, title: str, leave: bool = True) -> None:
        super().__init__()
        self.title, self.leave, self.enabled = title, leave, True
        self._bar: Progress | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar = Progress(
            None,
            self.title,
            total=getattr(pl_module, "total_epochs", trainer.max_epochs),
            initial=trainer.current_epoch,
            bar_format=FORMAT,
            leave=self.leave,
            disable=not self.enabled,
            delay=0,
        )

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        if self._bar is not None:
            done = trainer.current_epoch + (args[-1] + 1) / trainer.num_training_batches
            self._bar.update(done - self._bar.n)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar is not None:
            metrics = trainer.callback_metrics
            shown = {name: f"{metrics[name]:.3f}" for name in SHOWN if name in metrics}
            self._bar.set_postfix(shown, refresh=False)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._bar is not None:
            self._bar.close()

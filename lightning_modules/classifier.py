"""Ordinary training by gradient descent."""

import math
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn
from torch.nn import functional as F

from ..datamodules import Batch, DataModule, Pass, Rows
from .bursts import STEP_HOOKS, Backward, Bursts, unobserved
from .learner import UNSET_MAX_EPOCHS, Learner

Optimizer = Literal["sgd", "adam", "adamw"]


class Classifier(Learner):
    """Minimises cross-entropy on the training rows. Its options are the training recipe.

    Args:
        epochs: Length of the run. A Trainer's `max_epochs` sets it too.
        batch_size: Rows per step, over all ranks together.
        optimizer: Weight decay is an L2 penalty, except in adamw.
        lr: Learning rate.
        momentum: For sgd.
        weight_decay: Strength of the weight decay.
        schedule: cosine decays the rate to 0, epoch by epoch.
        milestones: The rate falls tenfold after each of these epochs.
        clip_norm: Largest gradient norm.
        stop_after: End after this epoch, with the schedule of the full run.
    """

    epochs: int = 30
    batch_size: int = 64
    optimizer: Optimizer = "adam"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: Literal["constant", "cosine"] = "constant"
    milestones: tuple[int, ...] = ()
    clip_norm: float | None = None
    stop_after: int | None = None

    # Whether `loss` does the same work on `x` and `y` at every step, so that a GPU can replay it.
    repeatable_step: ClassVar[bool] = False
    _in_bursts = False

    def check(self) -> None:
        super().check()
        for name in ("epochs", "lr", "momentum", "weight_decay", "stop_after"):
            self.require(0 <= (getattr(self, name) or 0) < math.inf, name, "0 or more")
        self.require_positive("batch_size", "clip_norm")

    @property
    def total_epochs(self) -> int:
        return self.epochs if self.stop_after is None else min(self.epochs, self.stop_after)

    def passes(self, rows: Rows) -> list[Pass]:
        return [Pass(rows.retain, self.batch_size)]

    def loss(self, batch: Batch) -> Tensor:
        x, y = batch
        return F.cross_entropy(self(x), y)

    def rate(self, epoch: int) -> float:
        """The learning rate after `epoch` finished epochs."""
        rate = self.lr * 0.1 ** sum(epoch >= milestone for milestone in self.milestones)
        if self.schedule == "cosine":
            return rate * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        return rate

    def setup(self, stage: str) -> None:
        limit = self.trainer.max_epochs
        if not self.was_given("epochs") and limit not in (None, -1, UNSET_MAX_EPOCHS):
            self.epochs = limit or 0
        super().setup(stage)

    def optimised(self) -> list[nn.Parameter]:
        return [p for p in self.parameters() if p.requires_grad]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = self.optimised()
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = self.device.type in ("cpu", "cuda") and not self.trainer.gradient_clip_val
        options: dict[str, Any] = {"lr": self.lr, "weight_decay": self.weight_decay, "fused": fused}
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, momentum=self.momentum, **options)
        adam = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return adam(parameters, **options)

    def restart_optimizer(self) -> None:
        self.trainer.optimizers[0].state.clear()

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.rate(self.current_epoch)

    def work_in_bursts(self, trainer: Trainer) -> None:
        """Take many steps in each of Lightning's, if `trainer` cannot tell. Call before `fit`."""
        own_hooks = any(
            getattr(type(self), hook) is not getattr(Classifier, hook)
            for hook in ("training_step", "optimizer_step", "backward", *STEP_HOOKS)
        )
        if self.automatic_optimization and not own_hooks and unobserved(trainer):
            self._in_bursts, self.automatic_optimization = True, False

    def epoch_loader(self, data: DataModule, device: torch.device) -> Any:
        batches = super().epoch_loader(data, device)
        return Bursts(batches) if self._in_bursts else batches

    def on_train_start(self) -> None:
        super().on_train_start()
        replay = self.repeatable_step or type(self).loss is Classifier.loss
        self._backward = Backward(self, self.loss, replay) if self._in_bursts else None

    def on_train_end(self) -> None:
        self._backward = None

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if self._backward is None:
            return self.loss(batch)
        optimizer, losses = self.trainer.optimizers[0], []
        for each in batch.batches:
            batch.latest = each
            losses.append(self._backward(each))
            self.on_before_optimizer_step(optimizer)
            optimizer.step()
            self.after_step()
        return torch.stack(losses).mean()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.after_step()

    def after_step(self) -> None:
        """Runs after each update of the weights."""

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.clip_norm is not None:
            # With 16-bit precision, a fused optimiser's gradients are still scaled here.
            scaler = getattr(self.trainer.precision_plugin, "scaler", None)
            scale = scaler.get_scale() if scaler and optimizer.defaults["fused"] else 1
            torch.nn.utils.clip_grad_norm_(self.parameters(), self.clip_norm * scale)

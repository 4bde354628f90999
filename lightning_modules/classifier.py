"""Ordinary training by gradient descent."""

import math
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn
from torch.nn import functional as F

from ..datamodules import Batch, DataModule, Pass, Split
from .bursts import STEP_HOOKS, Backward, Bursts, unobserved
from .cost import step_flops
from .learner import Learner

Optimizer = Literal["sgd", "adam", "adamw"]
# As `epochs`: until the Trainer's `max_steps`, or until a callback stops the run.
UNLIMITED = -1
ENDLESS_EPOCHS = 10**6


class Classifier(Learner):
    """Minimises cross-entropy on the training rows. Its options are the training recipe.

    Args:
        epochs: Length of the run. A Trainer's `max_epochs` sets it too, and -1 leaves it to
            the Trainer's `max_steps`.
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
    _work = ""

    def check(self) -> None:
        super().check()
        self.require(self.epochs >= UNLIMITED, "epochs", "0 or more, or -1")
        for name in ("lr", "momentum", "weight_decay", "stop_after"):
            self.require(0 <= (getattr(self, name) or 0) < math.inf, name, "0 or more")
        self.require_positive("batch_size", "clip_norm")

    @property
    def total_epochs(self) -> int:
        return self.epochs if self.stop_after is None else min(self.epochs, self.stop_after)

    def passes(self, rows: Split) -> list[Pass]:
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

    def settle_length(self) -> None:
        trainer, usual = self.trainer, self.epochs
        if not self.was_given("epochs"):
            if self.asked_epochs is not None:
                self.epochs = self.asked_epochs
            elif trainer.max_steps != UNLIMITED:
                self.epochs = UNLIMITED
            else:
                self.epochs = max(usual, trainer.min_epochs or 0)
        if self.epochs == UNLIMITED:
            self.epochs = ENDLESS_EPOCHS
            if trainer.max_steps != UNLIMITED and isinstance(self.data, DataModule):
                # Schedules go by epochs, so they need to know how many there will be.
                self.epochs = max(usual, 1)
                batches = max(len(walk.sizes()) for walk in self.passes(self.data.rows))
                self.epochs = math.ceil(trainer.max_steps / self.steps_for(batches))

    def steps_for(self, batches: int) -> int:
        """The optimiser steps that the Trainer takes in an epoch of this many batches."""
        limit = self.trainer.limit_train_batches
        used = min(batches, limit) if isinstance(limit, int) else int(batches * limit)
        return max(1, math.ceil(used / self.trainer.accumulate_grad_batches))

    def optimised(self) -> list[nn.Parameter]:
        return [p for p in self.parameters() if p.requires_grad]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer_of(self.optimised())

    def optimizer_of(self, parameters: list[Any]) -> torch.optim.Optimizer:
        # Lightning cannot unscale the gradients of a fused optimiser, and so cannot clip them.
        scaled = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        fused = self.device.type in ("cpu", "cuda") and not (
            self.trainer.gradient_clip_val or scaled
        )
        options: dict[str, Any] = {"lr": self.lr, "weight_decay": self.weight_decay, "fused": fused}
        if self.optimizer == "sgd":
            return torch.optim.SGD(parameters, momentum=self.momentum, **options)
        adam = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return adam(parameters, **options)

    def restart_optimizer(self) -> None:
        self.trainer.optimizers[0].state.clear()

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.set_rate()

    def set_rate(self) -> None:
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.rate(self.current_epoch)

    def work_in_bursts(self, trainer: Trainer) -> None:
        own_hooks = any(
            getattr(type(self), hook) is not getattr(Classifier, hook)
            for hook in ("training_step", "optimizer_step", "backward", *STEP_HOOKS)
        )
        if self.automatic_optimization and not own_hooks and unobserved(trainer):
            self._in_bursts, self.automatic_optimization = True, False

    def epoch_loader(self, device: torch.device) -> Any:
        batches = super().epoch_loader(device)
        return Bursts(batches) if self._in_bursts else batches

    def on_train_start(self) -> None:
        super().on_train_start()
        replay = self.repeatable_step or type(self).loss is Classifier.loss
        mixed = self.trainer.precision == "bf16-mixed"
        self._backward = Backward(self, self.loss, replay, mixed) if self._in_bursts else None
        self._step_flops = step_flops(self.optimised(), self.optimizer)
        # A hook on the optimiser does not run for a step that mixed precision skips.
        self._hook = self.trainer.optimizers[0].register_step_post_hook(self._stepped)

    def on_train_end(self) -> None:
        self._hook.remove()
        self._backward = None

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if self._backward is None:
            self._work = work_on(batch)
            with self.counting(f"loss {self._work}"):
                return self.loss(batch)
        optimizer, losses = self.trainer.optimizers[0], []
        # Lightning's autocast spans the whole burst, and would keep the first step's weights.
        with torch.autocast(self.device.type, enabled=False):
            for each in batch.batches:
                batch.latest = each
                with self.counting(work_on(each)):
                    losses.append(self._backward(each))
                self.on_before_optimizer_step(optimizer)
                optimizer.step()
        return torch.stack(losses).mean()

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with self.counting(self._work and f"gradient {self._work}"):
            super().backward(loss, *args, **kwargs)

    def after_step(self) -> None:
        """Runs after each update of the weights."""

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(self.parameters(), self.clip_norm)

    def _stepped(self, *_: Any) -> None:
        self.meter.flops += self._step_flops
        with self.meter.counting("after a step"):
            self.after_step()


def work_on(batch: Any) -> str:
    """Steps of one phase, on inputs of one shape, cost the same."""
    x = next(iter(batch))
    shapes = [tuple(one.shape) for one in ([x] if isinstance(x, Tensor) else x.tensors())]
    return f"{getattr(batch, 'phase', '')} {shapes}"

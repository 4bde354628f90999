"""Many optimiser steps in one Lightning step, where nothing needs to see them one by one.

Lightning's work around a step costs as much as a small network's whole step, and launching a
step's kernels costs a GPU more than running them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from ..datamodules import Batch

STEPS = 64
STEP_HOOKS = (
    "on_train_batch_start",
    "on_train_batch_end",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_before_zero_grad",
)
WARM_UP_STEPS = 3


def unobserved(trainer: Trainer) -> bool:
    """Whether no option and no callback of the Trainer acts on single steps."""
    watchers = [c for c in trainer.callbacks if not isinstance(c, ProgressBar)]  # type: ignore[attr-defined]
    return (
        trainer.world_size == 1
        and trainer.precision in ("32-true", "bf16-mixed")
        and (trainer.accumulate_grad_batches, trainer.max_steps) == (1, -1)
        and not trainer.gradient_clip_val
        and repr(trainer.limit_train_batches) == "1.0"
        and not any(is_overridden(hook, c) for hook in STEP_HOOKS for c in watchers)
    )


@dataclass
class Burst:
    """Batches that are made as they are used. `latest` is the last one so far."""

    batches: Iterator[Batch]
    latest: Any = None

    def to(self, *args: Any, **kwargs: Any) -> "Burst":
        return self


@dataclass(frozen=True)
class Bursts:
    loader: Any

    def __len__(self) -> int:
        return -(-len(self.loader) // STEPS)

    def __iter__(self) -> Iterator[Burst]:
        batches = iter(self.loader)
        return (Burst(islice(batches, STEPS)) for _ in range(len(self)))


class Backward:
    """Leaves a batch's gradients in the parameters, and returns its loss.

    With `replay`, a GPU runs the usual batch size as one CUDA graph. `mixed` asks for bfloat16.
    """

    def __init__(
        self, module: nn.Module, loss: Callable[[Batch], Tensor], replay: bool, mixed: bool
    ) -> None:
        self.parameters, self.loss, self.mixed = list(module.parameters()), loss, mixed
        cuda = replay and self.parameters[0].device.type == "cuda"
        # A user's own `forward` may branch or draw in Python, which a replay would freeze.
        known = ("torch.nn.", "torchvision.models.resnet", "vestige.")
        self.replay = cuda and all(type(m).__module__.startswith(known) for m in module.modules())
        self.graph: torch.cuda.CUDAGraph | None = None
        self.shapes: list[torch.Size] = []

    def __call__(self, batch: Batch) -> Tensor:
        if self.replay and self.graph is None:
            if self.shapes[-WARM_UP_STEPS:] == [batch.x.shape] * WARM_UP_STEPS:
                self._capture(batch)
            self.shapes.append(batch.x.shape)
        if self.graph is None or batch.x.shape != self.batch.x.shape:
            return self._run(batch)
        self.batch.x.copy_(batch.x)
        self.batch.y.copy_(batch.y)
        self.graph.replay()
        return self.result.clone()

    def _capture(self, batch: Batch) -> None:
        self.batch, graph = (
            replace(batch, x=batch.x.clone(), y=batch.y.clone()),
            torch.cuda.CUDAGraph(),
        )
        with torch.cuda.graph(graph):
            self.result = self._run(self.batch)
        self.graph = graph

    def _run(self, batch: Batch) -> Tensor:
        for parameter in self.parameters:
            # A graph writes to the gradient tensors that it was captured with.
            parameter.grad = (
                parameter.grad.zero_() if self.graph and parameter.grad is not None else None
            )
        if self.mixed:
            with torch.autocast(batch.x.device.type, torch.bfloat16, cache_enabled=False):
                loss = self.loss(batch)
        else:
            loss = self.loss(batch)
        loss.backward()
        return loss.detach()

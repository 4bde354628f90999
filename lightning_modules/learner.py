"""What training and unlearning share: epochs, random streams, ranks and a guard on divergence."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, field
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from ..core.settings import Settings
from ..datamodules import Batch, DataModule, Loader, Pass, Split
from ..networks import evaluating
from ..networks.frozen import frozen_state, in_training
from ..networks.notes import note
from ..networks.outputs import find_task
from ..networks.running import device_of, forward
from ..store.hashing import derive_seed
from .cost import Meter
from .ranks import across_ranks, copy_from_rank_zero


class Learner(Settings, LightningModule):
    """Changes the weights of `network`, in place.

    Every rank sees the whole batch and draws the same random numbers, and `self(x)` divides the
    network's work among them. So a loss is written as if for one process, and gives that result.

    Args:
        network: Any classifier.
        seed: Decides batch order, augmentation and dropout. By default it is drawn from torch.
    """

    network: nn.Module = field(kw_only=False, compare=False)
    seed: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        # Whatever a resumed run needs beyond weights and optimiser; tensors and primitives only.
        self.resume_state: dict[str, Any] = {"seconds": 0.0, "epochs": 0, "diverged": None}
        self.generator, self.meter = torch.Generator(), Meter()
        self.epoch_loss: float | None = None
        self.data: DataModule
        self._sharding, self._prefixes = False, ExitStack()

    @property
    def trainer(self) -> Trainer:
        return super().trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        # By `setup`, Lightning has turned a missing `max_epochs` into 1000.
        self.asked_epochs = trainer.max_epochs if trainer else None
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]

    @property
    def total_epochs(self) -> int:
        return 1

    def passes(self, rows: Split) -> list[Pass]:
        """The rows that the current epoch walks through."""
        raise NotImplementedError

    def take_over(self) -> None:
        """Runs first in `fit`: makes the network and `data` ready for each other."""
        if isinstance(self.data, DataModule):
            fitted = self.data.preprocessing
            note(self.network, preprocessing=fitted and fitted.fitted, outcome=None)
            find_task(self.network, self.data.example_for(self.network), self.data.num_classes)

    def work_in_bursts(self, trainer: Trainer) -> None:
        """Take many steps in each of Lightning's, if `trainer` cannot tell. Call before `fit`."""

    def settle_length(self) -> None:
        """Runs next: decides `total_epochs`."""

    def settle_options(self) -> None:
        """Runs last: may still change the options, and with them the length."""

    def settle_weights(self) -> None:
        """Runs whenever the weights may be about to be delivered."""

    def begin(self) -> None:
        """Runs once, after the audit of epoch 0 and before the first step."""

    def end_epoch(self) -> None:
        """Runs after an epoch's last step and before its audit."""

    def set_modes(self) -> None:
        # `Trainer.fit` leaves a network that was loaded in eval mode as it is.
        in_training(self)

    def forward(self, x: Tensor) -> Tensor:
        return self.shard_forward(partial(forward, self.network), x)

    def shard_forward(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`function(x)`, for a function that treats rows one by one, divided among the ranks."""
        if len(x) == 1 and self.network.training:
            # BatchNorm cannot take statistics of one row.
            with evaluating(self.network):
                return function(x)
        return across_ranks(function, x) if self._sharding else function(x)

    def counting(self, repeated: str | None = None) -> AbstractContextManager[None]:
        """Adds the work inside to the run's cost."""
        return self.meter.counting(repeated, self.trainer.world_size)

    def logits_of(self, network: nn.Module, rows: np.ndarray) -> np.ndarray:
        batches = self.data.for_network(network).in_order(rows, device_of(network))
        with self.data.sharing(network), evaluating(network), torch.no_grad():
            return torch.cat([forward(network, x) for x, _ in batches]).float().cpu().numpy()

    @property
    def diverged(self) -> bool:
        return self.resume_state["diverged"] is not None

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.network.named_parameters() if p.requires_grad}

    def resumed(self, name: str) -> Tensor:
        """A tensor from `kept`, which a checkpoint brings back on the CPU."""
        self.resume_state[name] = self.resume_state[name].to(self.device)
        return self.resume_state[name]

    def noise_like(self, value: Tensor) -> Tensor:
        return torch.randn(value.shape, generator=self.generator).to(value)

    def share_prefix(self, network: nn.Module) -> None:
        """Until `fit` ends, the network's frozen layers run once a row."""
        if isinstance(self.data, DataModule):
            self._prefixes.enter_context(self.data.sharing(network))

    def seed_for(self, *purpose: object) -> int:
        return derive_seed(self.seed, *purpose)

    def loader(self, rows: np.ndarray, batch_size: int, *purpose: object, **options: Any) -> Loader:
        """Batches outside the epoch's own passes."""
        walk = Pass(rows, batch_size, **options)
        return Loader(self.data, [walk], self.device, self.seed_for(*purpose))

    def epoch_loader(self, device: torch.device) -> Any:
        # Overfitting means the same few batches in every epoch.
        overfitting = self.trainer.overfit_batches  # type: ignore[attr-defined]
        seed = self.seed_for("batches", 0 if overfitting else self.current_epoch)
        return Loader(self.data, self.passes(self.data.rows), device, seed)

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        seed = int(torch.randint(2**31, ())) if self.seed is None else self.seed
        self.seed = self.trainer.strategy.broadcast(seed)
        self.data = self.trainer.datamodule  # type: ignore[attr-defined]
        self.take_over()
        self.settle_length()
        self.settle_options()
        limit = self.total_epochs if self.asked_epochs in (None, -1) else self.asked_epochs
        self.trainer.fit_loop.max_epochs = min(limit or 0, self.total_epochs)
        self._own_norms = {
            name: layer
            for name, layer in self.network.named_modules()
            if isinstance(layer, _BatchNorm) and not type(layer).__module__.startswith("torch.")
        }
        in_training(self)

    def on_fit_start(self) -> None:
        # Converting a subclass to SyncBatchNorm drops what it adds, such as timm's activation.
        for name, layer in self._own_norms.items():
            self.network.set_submodule(name, layer)
        self.share_prefix(self.network)
        if self.resume_state["epochs"] == 0:
            with self.counting("settling"):
                self.settle_weights()

    def teardown(self, stage: str) -> None:
        self._prefixes.close()

    def on_train_start(self) -> None:
        self._sound = self._copy_of_weights()
        if self.diverged:
            self.trainer.should_stop = True
        elif self.current_epoch == 0:
            started = time.perf_counter()
            self.generator.manual_seed(self.seed_for("begin"))
            with self.counting():
                self.begin()
            self.resume_state["seconds"] += time.perf_counter() - started

    def on_train_epoch_start(self) -> None:
        # Seeding each epoch makes a resumed run equal to an uninterrupted one.
        self.generator.manual_seed(self.seed_for("draws", self.current_epoch))
        torch.manual_seed(self.seed_for("dropout", self.current_epoch, self.global_rank))
        self.set_modes()
        self._losses: list[Tensor] = []
        self._started = time.perf_counter()
        # Plain BatchNorm would see only its rank's rows, so then every rank takes them all.
        self._sharding = (
            self.trainer.world_size > 1
            and isinstance(self.data, DataModule)
            and not any(
                isinstance(m, _BatchNorm) and m.training and not isinstance(m, nn.SyncBatchNorm)
                for m in self.modules()
            )
        )

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        # The module's own epoch-end hook would come after the callbacks have audited.
        trainer = self.trainer
        if outputs and outputs.get("loss") is not None:
            self._losses.append(outputs["loss"])
        last = trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches
        if last or trainer.should_stop or self.global_step == trainer.max_steps:
            self._close_epoch(next(iter(getattr(batch, "latest", batch))))

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._log_loss("loss/monitor", batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._log_loss("loss/test", batch)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        meter = asdict(self.meter)
        checkpoint["vestige"] = {"seed": self.seed, "kept": self.resume_state, "meter": meter}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.seed, self.resume_state = checkpoint["vestige"]["seed"], checkpoint["vestige"]["kept"]
        self.meter = Meter(**checkpoint["vestige"].get("meter", {}))

    def sample_of(self, x: Tensor) -> Tensor:
        """Enough of a batch to see whether the outputs are finite."""
        return x[:4]

    def _log_loss(self, name: str, batch: Batch) -> None:
        x, y = batch
        self.log(
            name, F.cross_entropy(forward(self.network, x), y), batch_size=len(y), sync_dist=True
        )

    def _copy_of_weights(self) -> dict[str, Tensor]:
        state, frozen = self.network.state_dict(), frozen_state(self.network)
        return {name: value if name in frozen else value.clone() for name, value in state.items()}

    def _close_epoch(self, x: Tensor) -> None:
        self._sharding = False
        copy_from_rank_zero(self.network, self.trainer.world_size)
        with self.counting("settling"):
            self.settle_weights()
        with self.counting("end of an epoch"):
            self.end_epoch()
        self.epoch_loss = float(torch.stack(self._losses).mean()) if self._losses else None
        with evaluating(self.network), torch.no_grad():
            checked = [forward(self.network, self.sample_of(x)), *self.trainable().values()]
            # One NaN or infinity spoils the sum.
            total = float(sum(value.sum() for value in checked))
        finite = np.isfinite(total + (self.epoch_loss or 0))
        if self.trainer.strategy.reduce_boolean_decision(bool(finite)):
            self._sound = self._copy_of_weights()
            self.resume_state["epochs"] = self.current_epoch + 1
        else:
            self.network.load_state_dict(self._sound)
            self.resume_state["diverged"] = self.current_epoch + 1
            self.trainer.should_stop = True
        self.resume_state["seconds"] += time.perf_counter() - self._started

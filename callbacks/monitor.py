"""The forward pass and the log entry that all of a Trainer's audit callbacks share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.trainer.states import TrainerFn
from torch import nn

from ..auditing import EvalSet, Metrics, Outputs
from ..auditing.metrics import accuracy_metrics, leave_one_out, mean_metrics
from ..core.errors import InputError
from ..core.threads import torch_threads_only
from ..datamodules import DataModule, FromLightning
from ..datamodules.datasets.loaders import watches_validation
from ..datamodules.eval_sets import Part, eval_set_of
from ..evaluation.observe import observe
from ..lightning_modules import Learner, Unlearner
from ..networks import Taps
from ..networks.outputs import find_task
from ..networks.running import moved, network_in


class EpochAudit(Callback):
    """Logs accuracy on the monitor rows, from epoch 0. Subclasses add metrics in `measure`.

    Under `Trainer.validate` it scores the monitor rows once, and under `Trainer.test` the audit
    rows.

    Args:
        references: Models retrained without the forget set. Their level is logged beside the
            run's. Giving them to one callback is enough.
        cache: Keep the references' outputs in Vestige's cache for other runs.
        data: The rows and the request to audit, if not the Trainer's. One callback is enough.
    """

    def __init__(
        self,
        references: Sequence[nn.Module] = (),
        cache: bool = False,
        data: DataModule | None = None,
    ) -> None:
        self.references, self.cache, self.data = references, cache, data
        self.monitor: Monitor

    def taps(self, network: nn.Module, data: DataModule) -> Taps | None:
        """The layers that `measure` needs."""
        return None

    def prepare(self, monitor: "Monitor") -> None:
        """Runs once, on rank 0."""

    def measure(self, eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs]) -> Metrics:
        """Runs on rank 0, for each epoch and each retrain."""
        return Metrics()

    def on_reading(self, trainer: Trainer, epoch: int, metrics: Metrics) -> None:
        """Runs on every rank, with all the callbacks' metrics."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        audits = [c for c in trainer.callbacks if isinstance(c, EpochAudit)]  # type: ignore[attr-defined]
        if audits[0] is self and stage != "predict":
            monitor = Monitor(trainer, audits, "audit" if stage == "test" else "monitor")
            for audit in audits:
                audit.monitor = monitor

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor.audits[0] is self and trainer.current_epoch == trainer.global_step == 0:
            self.monitor.read(0)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor.audits[0] is self and not getattr(pl_module, "diverged", False):
            self.monitor.read(trainer.current_epoch + 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.monitor.close()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor.audits[0] is self and trainer.state.fn != TrainerFn.FITTING:
            pl_module.log_dict(self.monitor.score(), sync_dist=True)

    on_test_epoch_end = on_validation_epoch_end


class Monitor:
    """Scores the model for all the audit callbacks at once, with one answer for all ranks."""

    def __init__(self, trainer: Trainer, audits: list[EpochAudit], part: Part) -> None:
        self.trainer, self.audits, self.part = trainer, audits, part
        given = [audit.data for audit in audits if audit.data is not None]
        self.data = given[0] if given else self._trainers_data()
        self.eval_set = eval_set_of(self.data, part)
        self.references = next((audit.references for audit in audits if audit.references), [])
        for network in (self.network, *self.references):
            find_task(network, self.data.example_for(network), self.data.num_classes)
        self.cache = any(audit.cache for audit in audits)
        self.taps = next(filter(None, (a.taps(self.network, self.data) for a in audits)), None)
        # The retrains' mean for each metric.
        self.levels = Metrics()
        self._warm_starts: dict[str, dict[int, torch.Tensor]] = {}
        self._retrains: list[Outputs] | None = None

    @property
    def network(self) -> nn.Module:
        module = self.trainer.lightning_module
        return module.network if isinstance(module, Learner) else network_in(module)

    def outputs_of(self, other: nn.Module) -> Outputs:
        with moved([other], self.trainer.strategy.root_device):
            return observe(other, self.data, self.eval_set, self.taps, cached=self.cache)

    def score(self, network: nn.Module | None = None) -> Metrics:
        ranks, network = self.trainer.world_size, self.network if network is None else network
        outputs = observe(network, self.data, self.eval_set, self.taps, ranks=ranks)
        outputs = replace(outputs, warm_starts=self._warm_starts)
        result: Any = None
        if self.trainer.is_global_zero:
            if self._retrains is None:
                self._retrains = [self.outputs_of(network) for network in self.references]
                for audit in self.audits:
                    audit.prepare(self)
                self.levels = mean_metrics(leave_one_out(self._measure, self._retrains))
            result = self._measure(outputs, self._retrains), self.levels
        metrics, self.levels = self.trainer.strategy.broadcast(result)
        return metrics

    def read(self, epoch: int) -> None:
        module = self.trainer.lightning_module
        # A method may have changed its network already, and epoch 0 is the model before.
        metrics = self.score(
            module.teacher if not epoch and isinstance(module, Unlearner) else None
        )
        if epoch and (loss := getattr(module, "epoch_loss", None)) is not None:
            metrics["loss/train"] = loss
        self.trainer.callback_metrics.update({k: torch.tensor(v) for k, v in metrics.items()})
        for logger in self.trainer.loggers:
            logger.log_metrics({"epoch": epoch, **metrics}, step=epoch)
            if isinstance(logger, TensorBoardLogger) and self.levels:
                self._retrain_logger(logger).log_metrics(self.levels, step=epoch)
                self._retrain_logger(logger).experiment.flush()
        for audit in self.audits:
            audit.on_reading(self.trainer, epoch, metrics)

    def close(self) -> None:
        """An open logger keeps a thread, which would rule out forking."""
        if beside := vars(self).pop("_beside", None):
            beside.finalize("success")

    def _trainers_data(self) -> DataModule:
        own = self.trainer.datamodule  # type: ignore[attr-defined]
        if own is None:
            raise InputError("Audit callbacks need a datamodule: the Trainer's, or one as data=.")
        if isinstance(own, DataModule):
            return own
        unseen = not watches_validation(self.trainer)
        return FromLightning(own, validation_unseen=unseen, network=self.network)

    @torch_threads_only()
    def _measure(self, outputs: Outputs, retrains: Sequence[Outputs]) -> Metrics:
        metrics = accuracy_metrics(self.eval_set, outputs)
        for audit in self.audits:
            metrics.include(audit.measure(self.eval_set, outputs, retrains))
        return metrics

    def _retrain_logger(self, logger: TensorBoardLogger) -> TensorBoardLogger:
        # TensorBoard draws equal tags from two folders on one chart.
        if not hasattr(self, "_beside"):
            self._beside = TensorBoardLogger(Path(logger.log_dir), name="references", version="")
        return self._beside

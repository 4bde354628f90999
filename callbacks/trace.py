"""The trace after every epoch."""

from collections.abc import Sequence

from lightning.pytorch import LightningModule, Trainer
from torch import nn

from ..auditing import EvalSet, Metrics, Outputs
from ..auditing.trace import MOST_OTHERS, trace_metrics
from ..datamodules import DataModule
from ..lightning_modules.refitting import as_before
from ..networks import Taps, find_taps
from .monitor import EpochAudit, Monitor


class TraceAudit(EpochAudit):
    """Logs the share of the forgotten rows' original influence that the model still shows.

    Args:
        references: Three or more models retrained without the forget set.
        original: The model before unlearning. By default, the model as this callback first saw it.
        layers: For a class, the module names to tap, shallow to deep; `name:input` taps a module's
            input. By default three depths are found.
        cache: Keep the references' outputs in Vestige's cache.
        data: The rows and the request to audit, if not the Trainer's.
    """

    def __init__(
        self,
        references: Sequence[nn.Module] = (),
        original: nn.Module | None = None,
        layers: Sequence[str] | None = None,
        cache: bool = False,
        data: DataModule | None = None,
    ) -> None:
        super().__init__(references, cache, data)
        self.original, self.layers = original, layers

    def taps(self, network: nn.Module, data: DataModule) -> Taps | None:
        return (
            find_taps(network, data.example_for(network), self.layers)
            if data.rows.classes
            else None
        )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage != "predict":
            tracers = [audit for audit in self.monitor.audits if isinstance(audit, TraceAudit)]
            # One of them measures for all, with the original that any of them was given.
            self._first = tracers[0]
            given = (audit.original for audit in tracers if audit.original is not None)
            if (original := next(given, None)) is None:
                original = as_before(self.monitor.network, self.monitor.data)
            self.original = original

    def prepare(self, monitor: Monitor) -> None:
        assert self.original is not None
        self.before: Outputs = (
            monitor.outputs_of(self.original) if self._first is self else self._first.before
        )

    def measure(self, eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs]) -> Metrics:
        if self._first is not self or len(self.monitor.data.rows.forget) == 0:
            return Metrics()
        return trace_metrics(eval_set, outputs, self.before, retrains[:MOST_OTHERS])

"""Mirage's diagnostics after every epoch."""

from collections.abc import Sequence

from torch import nn

from ..auditing import EvalSet, Metrics, Outputs
from ..auditing.metrics import Diagnostics
from ..datamodules import DataModule
from ..networks import Taps, find_taps
from .trace import TraceAudit


class RepresentationAudit(TraceAudit):
    """Logs the trace, LPR and its gap by layer, CKA and separability.

    Args:
        references: Models retrained without the forget set.
        original: As for `TraceAudit`, and so is `layers`.
        diagnostics: Options of the probes and of CKA.
        cache: Keep the references' outputs in Vestige's cache.
        data: The rows and the request to audit, if not the Trainer's.
    """

    def __init__(
        self,
        references: Sequence[nn.Module] = (),
        original: nn.Module | None = None,
        layers: Sequence[str] | None = None,
        diagnostics: Diagnostics | None = None,
        cache: bool = False,
        data: DataModule | None = None,
    ) -> None:
        super().__init__(references, original, layers, cache, data)
        self.diagnostics = diagnostics or Diagnostics()

    def taps(self, network: nn.Module, data: DataModule) -> Taps:
        return find_taps(network, data.example_for(network), self.layers)

    def measure(self, eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs]) -> Metrics:
        metrics = super().measure(eval_set, outputs, retrains)
        return metrics.include(self.diagnostics(eval_set, outputs, self.before, retrains))

"""Membership attacks after every epoch."""

from collections.abc import Sequence

from torch import nn

from ..auditing import EvalSet, Metrics, Outputs
from ..auditing.membership import attack_metrics
from ..auditing.metrics import forest_metrics
from ..datamodules import DataModule
from ..evaluation.shadows import Shadow, fit_forest, references_as_shadows
from ..networks.running import moved
from .monitor import Monitor
from .trace import TraceAudit


class MembershipAudit(TraceAudit):
    """Logs the trace of records, and the forest, loss, RMIA and margin attacks.

    Args:
        references: Models retrained without the forget set.
        shadows: Models for the attack to learn from. By default five of the references.
        cache: Keep the attack and the references' outputs in Vestige's cache.
        data: The rows and the request to audit, if not the Trainer's.
        original: The model before unlearning. By default, the model as this callback first saw it.
    """

    def __init__(
        self,
        references: Sequence[nn.Module] = (),
        shadows: Sequence[Shadow] = (),
        cache: bool = False,
        data: DataModule | None = None,
        original: nn.Module | None = None,
    ) -> None:
        super().__init__(references, original, cache=cache, data=data)
        self.shadows = list(shadows)

    def taps(self, network: nn.Module, data: DataModule) -> None:
        return None

    def prepare(self, monitor: Monitor) -> None:
        super().prepare(monitor)
        data = monitor.data
        shadows = self.shadows or references_as_shadows(data, monitor.references, monitor.part)
        with moved([shadow.network for shadow in shadows], monitor.trainer.strategy.root_device):
            self._attack = fit_forest(data, shadows, monitor.cache)

    def measure(self, eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs]) -> Metrics:
        metrics = super().measure(eval_set, outputs, retrains)
        metrics.include(forest_metrics(eval_set, outputs, self._attack))
        return metrics.include(
            attack_metrics(eval_set, outputs, retrains, ("loss", "rmia", "margin"))
        )

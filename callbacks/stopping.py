"""Stop unlearning at the retrain's level, or before it does harm."""

import math
from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from ..auditing import Metrics
from ..core.errors import InputError
from ..lightning_modules.exact import CHOOSES_NOTHING
from ..lightning_modules.strength import TOLERANCE
from ..networks.notes import note
from ..store.files import snapshot
from ..store.manifest import RAN_TO_END
from .monitor import EpochAudit

TRACE = "trace/share"
# Fewer forgotten monitor rows than this give no signal worth following.
FEWEST_ROWS = 6
FAMILIES = (
    TRACE,
    "accuracy/",
    "mia/",
    "lpr/",
    "lpr_mlp/",
    "cka/",
    "separability",
    "loss/",
    "rmia/",
    "margin/",
    "forest/",
)
# Attacks whose level is 0.5 for a model that never saw the rows, the stronger first.
UNCALIBRATED = ("mia/forget_accuracy", "loss/auc")


def available_attacks(metrics: Mapping[str, float], levels: Mapping[str, float]) -> list[str]:
    """The attacks that can be followed, the strongest first."""
    calibrated = ["margin/auc"] if "margin/auc" in levels else []
    return [name for name in (TRACE, *calibrated, *UNCALIBRATED) if name in metrics]


class StopWhenForgotten(EpochAudit):
    """Ends the run and restores its best epoch. It sees the monitor rows only.

    The best epoch is the one whose signal is nearest the retrain's level, among those that did no
    harm: too low counts as much as too high. Afterwards `epoch` and `reason` say what happened.
    On a request too small to give a signal, it keeps the last epoch that did no harm.

    Args:
        signal: The metric to follow. By default `accuracy/forget` for classes, and for records
            the trace, or else the strongest attack that a `MembershipAudit` gives.
        margin: How near to the level counts as reaching it.
        utility_tolerance: How far `accuracy/test` may fall below both its start and the retrain's.
        retain_tolerance: How far `mia/retain_accuracy` may move from its start.
    """

    def __init__(
        self,
        signal: str | None = None,
        margin: float = 0.01,
        utility_tolerance: float = 0.05,
        retain_tolerance: float = 0.1,
    ) -> None:
        super().__init__()
        if not all(value >= 0 for value in (margin, utility_tolerance, retain_tolerance)):
            raise InputError(
                "The margin and the tolerances of the stopping rule must be 0 or more."
            )
        if signal is not None and not signal.startswith(FAMILIES):
            raise InputError(f"Cannot stop on {signal}. Name a column of metrics.csv.")
        self.signal, self.margin = signal, margin
        self.utility_tolerance, self.retain_tolerance = utility_tolerance, retain_tolerance
        self._state: dict[str, Any] = {}

    @property
    def epoch(self) -> int:
        """The epoch whose weights the model has after `fit`."""
        return self._state["epoch"]

    @property
    def reason(self) -> str:
        state = self._state
        if state["signal"] is None:
            return state["reason"] or RAN_TO_END
        return (
            state["reason"]
            or f"The run ended before {state['signal']} reached the retrain's level."
        )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and getattr(pl_module, "exact", False):
            raise InputError(f"{type(pl_module).__name__} {CHOOSES_NOTHING}")
        super().setup(trainer, pl_module, stage)

    def on_reading(self, trainer: Trainer, epoch: int, metrics: Metrics) -> None:
        if epoch == 0:
            self._state = {"start": dict(metrics), "signal": self._choose(metrics), "reason": None}
            self._keep(0, math.inf)
            return
        state, signal = self._state, self._state["signal"]
        if "search" in getattr(trainer.lightning_module, "resume_state", ()):
            # The search has seen the run recover, so a dip only rules out this epoch. A class can
            # go during one, and it has vouched for no epoch but the last.
            early = self.monitor.eval_set.classes and epoch != trainer.max_epochs
            tolerance = min(self.utility_tolerance, TOLERANCE if early else 1)
            if self._lost_utility(epoch, metrics, tolerance):
                return
        state["reason"] = self._harm(epoch, metrics)
        if state["reason"] is None and signal is None:
            self._keep(epoch, math.inf)
        elif state["reason"] is None:
            level = self._level(signal, metrics)
            if abs(metrics[signal] - level) <= state["distance"]:
                self._keep(epoch, abs(metrics[signal] - level))
            side = 1 if state["start"][signal] >= level else -1
            if side * (metrics[signal] - level) <= self.margin:
                state["reason"] = (
                    f"At epoch {epoch}, {signal} was {metrics[signal]:.3f} and had reached the "
                    f"retrain's level of {level:.3f}."
                )
        trainer.should_stop |= state["reason"] is not None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        trainer.should_stop |= trainer.current_epoch > 0 and self._state["reason"] is not None

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._state:
            self.monitor.network.load_state_dict(self._state["weights"])
            note(self.monitor.network, chosen=self._state["signal"] is not None or None)

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state = state_dict

    def _keep(self, epoch: int, distance: float) -> None:
        weights = snapshot(self.monitor.network.state_dict())
        self._state.update(epoch=epoch, distance=distance, weights=weights)

    def _choose(self, metrics: Metrics) -> str | None:
        if (
            self.signal is None
            and len(self.monitor.data.rows.forget) > 0
            and len(self.monitor.eval_set.forget) < FEWEST_ROWS
        ):
            return None
        attacks = (
            () if self.monitor.eval_set.classes else available_attacks(metrics, self.monitor.levels)
        )
        signal = self.signal or next(iter(attacks), "accuracy/forget")
        if signal not in metrics:
            why = metrics.absent.get(signal, f"the metrics are {', '.join(metrics)}")
            raise InputError(
                f"Cannot stop on {signal}: on the monitor rows, {why}. Choose another signal, or "
                "run a fixed number of epochs without the stopping rule."
            )
        self._level(signal, metrics)
        return signal

    def _level(self, signal: str, metrics: Metrics) -> float:
        """The references' mean, or else what a model that never saw the rows must give."""
        if signal == TRACE:
            return 0.0
        if signal in self.monitor.levels:
            return self.monitor.levels[signal]
        if signal in UNCALIBRATED:
            return 0.5
        if signal == "accuracy/forget" and self.monitor.eval_set.classes:
            return 0.0
        if signal == "accuracy/forget" and "accuracy/test" in metrics:
            return metrics["accuracy/test"]
        raise InputError(f"Stopping on {signal} needs references, to give the retrain's level.")

    def _harm(self, epoch: int, metrics: Metrics) -> str | None:
        start = self._state["start"]
        if self._state["signal"] and self._state["signal"] not in metrics:
            return f"At epoch {epoch}, {metrics.absent[self._state['signal']]}."
        if lost := self._lost_utility(epoch, metrics, self.utility_tolerance):
            return lost
        name = "mia/retain_accuracy"
        if name in metrics and abs(metrics[name] - start[name]) > self.retain_tolerance:
            return (
                f"At epoch {epoch}, {name} drifted from {start[name]:.3f} to {metrics[name]:.3f}."
            )
        return None

    def _lost_utility(self, epoch: int, metrics: Metrics, tolerance: float) -> str | None:
        name = "accuracy/test"
        if name in metrics:
            usual = min(self._state["start"][name], self.monitor.levels.get(name, 1))
            if metrics[name] < (floor := usual - tolerance):
                return f"At epoch {epoch}, {name} fell to {metrics[name]:.3f}, below {floor:.3f}."
        return None

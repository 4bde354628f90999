"""Find how strong a method can be before it harms the model."""

import copy
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import nn

from ..auditing.utility import measures, utility
from ..datamodules.sampling import sample
from .cost import row_flops

if TYPE_CHECKING:
    from .unlearner import Unlearner

# How far each measure of quality may fall. It may fall further if a class does not go for less,
# but must be likely to stay within the limit on other rows too.
TOLERANCE, LIMIT = 0.02, 0.05
STANDARD_ERRORS = 1.65
COLLAPSE = 0.2
MOST_ROWS = 1500
MOST_TRIALS = 7
MOST_ROUNDS = 3
MOST_EPOCHS = 40
# A trial's level counts steps of this factor from the first.
FACTOR = 3.0
FINEST = 1 / 8
# Once the trials have cost this many passes over the retained rows, any that holds will do.
SHORT = 8
# The accuracy on a class at which it counts as gone.
GONE = 0.05
# The options of the run's Trainer that a trial must share.
SHARED = (
    "accumulate_grad_batches",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "limit_train_batches",
    "max_steps",
    "precision",
)


@dataclass(frozen=True)
class Dial:
    """How a method's strength is searched for. What the user gives is never changed.

    Attributes:
        first: The value to try first, unless there is one `for_records`.
        option: The option that holds the strength.
        stronger: Whether more (1) or less (-1) is stronger.
        others: Other options that the search runs with.
        helps: An option, and what to multiply it by where no strength does the job.
        repairs: Whether the method must repair what it breaks, and so can be too weak for that.
    """

    first: float
    for_records: float | None = None
    option: str = "lr"
    stronger: int = 1
    others: dict[str, Any] = field(default_factory=dict)
    helps: tuple[str, float] | None = None
    repairs: bool = False

    def first_for(self, kind: str) -> float:
        return (kind == "records" and self.for_records) or self.first


LONGER = ("epochs", 4)
# A high rate forgets, and a falling one then recovers the rest.
COSINE = {"schedule": "cosine"}


def is_blind(method: type["Unlearner"]) -> bool:
    """Whether a model that never saw the rows is still one afterwards."""
    # A subclass may read them, so it has to say so itself.
    return vars(method).get("blind", False)


@dataclass(frozen=True)
class Reading:
    """How a trial did.

    Attributes:
        harm: The largest fall in quality.
        left: The accuracy on a forgotten class.
        error: The standard error of the fall in accuracy.
    """

    harm: float
    left: float | None = None
    error: float = 0.0

    @property
    def at_worst(self) -> float:
        return self.harm + min(STANDARD_ERRORS * self.error, LIMIT - TOLERANCE)

    @property
    def holds(self) -> bool:
        return self.harm <= TOLERANCE if self.left is None else self.at_worst <= LIMIT

    @property
    def too_weak(self) -> bool:
        return (self.left or 0) > GONE

    @property
    def shortfall(self) -> tuple[float, ...]:
        """Quality comes first, and then the class."""
        return max(self.at_worst, LIMIT), max(self.left or 0, GONE), max(self.harm, TOLERANCE)


class Quality:
    """A model against the original, on the monitor rows."""

    def __init__(self, method: "Unlearner") -> None:
        data, self.method = method.data, method
        held_out = np.intersect1d(data.held_out()[0], data.rows.test)
        stays = ~np.isin(data.records.y[held_out], data.rows.removed_classes)
        self.rows = {
            "test": held_out[stays],
            "retain": data.monitor_and_audit(data.rows.retain)[0],
            "class": held_out[np.isin(data.records.y[held_out], data.rows.classes)],
        }
        if data.rows.classes and not is_blind(type(method)):
            self.rows["forget"] = data.monitor_and_audit(data.rows.forget)[0]
        self.rows = {
            side: sample(data.records, rows, MOST_ROWS // (1 if side == "test" else 3), "strength")
            for side, rows in self.rows.items()
            if len(rows)
        }
        self._kept = [side for side in self.rows if side in ("test", "retain")]
        self.before = {side: self._logits(method.teacher, side) for side in self._kept}
        values = {side: self._measures(logits, side) for side, logits in self.before.items()}
        # Few held-out rows can miss harm, and retained ones show it too. They may lose their lead
        # over the held-out ones only for records, since that is then what must go.
        lead = TOLERANCE if data.rows.classes else 1
        self.floors = {
            side: {
                k: v - np.clip(v - values.get("test", own).get(k, 1), 0, lead)
                for k, v in own.items()
            }
            for side, own in values.items()
        }

    def of(self, trial: "Unlearner") -> Reading:
        if trial.diverged:
            return Reading(math.inf)
        now = {side: self._logits(trial.network, side) for side in self.rows}
        falls = [
            self.floors[side][name] - value
            for side in self._kept
            for name, value in self._measures(now[side], side).items()
        ]
        left = [self._right(now[side], side).mean() for side in now if side not in self._kept]
        changes = [self._right(now[k], k) - self._right(self.before[k], k) for k in self._kept[:1]]
        error = sum(float(one.std()) / math.sqrt(len(one)) for one in changes)
        return Reading(float(max(falls, default=0)), float(max(left)) if left else None, error)

    def _logits(self, network: nn.Module, side: str) -> np.ndarray:
        with self.method.meter.counting(f"quality on {side}"):
            return np.nan_to_num(self.method.logits_of(network, self.rows[side]))

    def _right(self, logits: np.ndarray, side: str) -> np.ndarray:
        return (logits.argmax(1) == self.method.data.records.y[self.rows[side]]).astype(float)

    def _measures(self, logits: np.ndarray, side: str) -> dict[str, float]:
        labels = self.method.data.records.y[self.rows[side]]
        names = dict.fromkeys(["accuracy", *measures(self.method.metric) * (len(set(labels)) > 1)])
        return {name: utility(name, logits, labels) for name in names}


def next_level(tried: dict[float, Reading], repairs: bool, cheap: bool) -> float | None:
    """Bracket the edge with growing steps, and then halve the bracket. None ends the search.

    A method that `repairs` what it breaks does harm by being too weak as well.
    """
    stride, best, weakest = max(1, len(tried) // 3), best_level(tried), min(tried)
    if not (held := [level for level, reading in tried.items() if reading.holds]):
        if not repairs:
            return weakest - stride - (tried[weakest].harm > COLLAPSE)
        if best == weakest:
            return best - 1
        return best + 1 if best == max(tried) else None
    if best == weakest and tried[best].harm > TOLERANCE and not tried[best].too_weak:
        return best - 1
    low = max(held)
    high = min((level for level in tried if level > low), default=None)
    if high is None:
        return low + stride
    # A model that has collapsed may name the class for everything.
    goes_between = tried[high].harm > COLLAPSE or (tried[high].left or 0) <= 2 * GONE
    closer = cheap if tried[low].left is None else tried[low].too_weak and goes_between
    if high - low > (FINEST if closer else 1):
        return (low + high) / 2
    # Harm does not grow evenly, so it is worth going on to where the class does go.
    top = tried[max(tried)]
    return max(tried) + 1 if tried[best].too_weak and top.too_weak and top.harm < COLLAPSE else None


def best_level(tried: dict[float, Reading]) -> float:
    return min(tried, key=lambda level: (tried[level].shortfall, -level))


class Search:
    """`build` puts the method, with some options, on a copy of the original `network`."""

    def __init__(
        self,
        method: "Unlearner",
        build: Callable[[dict[str, Any]], "Unlearner"],
        network: nn.Module,
    ) -> None:
        self.method, self.build = method, build
        self.device = method.trainer.strategy.root_device
        method.teacher.to(self.device)
        self.quality = Quality(method)
        self.budget = SHORT * len(method.data.rows.retain) * row_flops(network, method.data)
        self.trials: list[tuple[dict[str, Any], Reading]] = []

    def run(self) -> dict[str, Any]:
        """The chosen `options`, and all `trials`."""
        method, winners = self.method, []
        start = method.first_trial()
        name, factor = method.dial.helps or ("", 1)
        for _ in range(MOST_ROUNDS):
            options, reading = self._round(start)
            winners.append((options, reading))
            if (reading.holds and not reading.too_weak) or not method.may_change(name):
                break
            now = options.get(name, getattr(method, name))
            more = (
                min(now * factor, MOST_EPOCHS) if name == "epochs" else float(f"{now * factor:.3g}")
            )
            if name == "epochs" and more < 1.5 * now:
                break
            start = options | {name: more}
        chosen = min(winners, key=lambda trial: trial[1].shortfall)
        return _plain(*chosen) | {"trials": [_plain(*trial) for trial in self.trials]}

    def _round(self, start: dict[str, Any]) -> tuple[dict[str, Any], Reading]:
        """The best strength, with the other options as in `start`."""
        method, name = self.method, self.method.dial.option

        def options_at(level: float) -> dict[str, Any]:
            value = start[name] * FACTOR ** (level * method.dial.stronger)
            return start | {name: float(f"{value:.3g}")}

        tried: dict[float, Reading] = {}
        level: float | None = 0.0
        while level is not None and len(tried) < MOST_TRIALS:
            tried[level] = self._attempt(options_at(level))
            level = next_level(tried, method.dial.repairs, method.meter.flops < self.budget)
        return options_at(best_level(tried)), tried[best_level(tried)]

    def _attempt(self, options: dict[str, Any]) -> Reading:
        trial, own = self.build(options), self.method.trainer
        if own.progress_bar_callback and own.is_global_zero:
            tried = ", ".join(f"{name} {value}" for name, value in options.items())
            print(f"{type(self.method).__name__} tries {tried}.", file=sys.stderr)
        with _silently():
            trainer = _trainer_like(own, self.method.asked_epochs)
            trial.work_in_bursts(trainer)
            trainer.fit(trial, datamodule=copy.copy(own.datamodule))  # type: ignore[attr-defined]
        if trainer.received_sigterm:
            raise SIGTERMException
        trial.network.to(self.device)
        self.method.meter.flops += trial.meter.flops
        self.trials.append((options, self.quality.of(trial)))
        return self.trials[-1][1]


def _plain(options: dict[str, Any], reading: Reading) -> dict[str, Any]:
    if math.isinf(reading.harm):
        return {"options": options, "diverged": True}
    return {"options": options, "score": reading.harm, "left": reading.left}


def _trainer_like(trainer: Trainer, epochs: int | None) -> Trainer:
    """On this process's device alone."""
    device = trainer.strategy.root_device
    return Trainer(
        **{name: getattr(trainer, name) for name in SHARED},
        max_epochs=epochs,
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
        plugins=[LightningEnvironment()],
        logger=False,
        limit_val_batches=0,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )


@contextmanager
def _silently() -> Iterator[None]:
    """Lightning would repeat its remarks for every trial."""
    before = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)

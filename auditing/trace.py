"""The trace: the share of the forgotten rows' original influence that a model still shows."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from .alignment import Alignment, can_align
from .arrays import Metrics, Undefined
from .attacks import logit_margin, without_gaps
from .comparison import MIN_REFERENCES, TOO_FEW, Comparison
from .eval_set import EvalSet, Outputs
from .evidence import class_views
from .matched_filter import MatchedFilter

QUARTER = 0.25
NAMES = "trace/share", "trace/low", "trace/high"
NO_SIGNAL = "even the original shows too little of these rows to take a share of"
# The original's own reading must be this sure, or a share of it could be any number.
SURE = 0.995
RELEARNED = "relearned margins"
LOGITS, ANCHORS = "traced logits", 6
# Past this many, the other references change little in a reference's own trace.
MOST_OTHERS = 12


@dataclass(frozen=True)
class Trace:
    """With its 95% interval. `error` and `freedom` take the original's reading as given."""

    share: float
    low: float
    high: float
    error: float
    freedom: float

    @classmethod
    def of(cls, own: Comparison, original: Comparison, between: float) -> "Trace":
        """By Fieller's theorem. `between` is the error of the difference of the two gaps."""
        top, bottom = own.gap, original.gap
        if special.stdtr(original.freedom, bottom / original.error) < SURE:
            raise Undefined(NO_SIGNAL)
        reach = [special.stdtrit(one.freedom, 0.975) * one.error for one in (own, original)]
        correlation = (own.error**2 + original.error**2 - between**2) / (
            2 * own.error * original.error
        )
        a = bottom**2 - reach[1] ** 2
        b = top * bottom - np.clip(correlation, -1, 1) * reach[0] * reach[1]
        root = math.sqrt(max(b**2 - a * (top**2 - reach[0] ** 2), 0))
        share = top / bottom
        low, high = min(float(b - root) / a, share), max(float(b + root) / a, share)
        return cls(share, float(low), float(high), own.error / bottom, own.freedom)

    @property
    def p_outside(self) -> float:
        """Small means that it is shown to be within a quarter."""
        return Comparison(self.share, 0, self.error, self.freedom).p_outside(QUARTER)

    def can_narrow(self, references: int) -> bool:
        """Whether endless references could show a trace of 0 to be within a quarter."""
        luck = self.freedom / special.chdtri(self.freedom, 0.1)
        return 1.645 * self.error * math.sqrt(luck / (1 + 1 / references)) < QUARTER


def margins(eval_set: EvalSet, model: Outputs) -> np.ndarray:
    """Of the traced rows. Their logits are remembered too, if they can be aligned."""

    def compute() -> np.ndarray:
        logits = model.logits_at(eval_set.traced)
        if can_align(len(eval_set.unseen), logits.shape[1]):
            model.memo[LOGITS] = without_gaps(logits.ravel()).reshape(logits.shape).astype("f4")
        return logit_margin(logits, eval_set.labels[eval_set.traced])

    return model.remember("traced", compute)


def aligned(eval_set: EvalSet, model: Outputs, retrains: Sequence[Outputs]) -> np.ndarray:
    """`margins`, aligned to the first references if that makes those agree much better."""
    anchors, at = retrains[:ANCHORS], eval_set.traced
    plain, *_ = (margins(eval_set, one) for one in (model, *anchors))
    if LOGITS not in model.memo:
        return plain

    def fit() -> Alignment | None:
        logits, people = [one.memo[LOGITS] for one in anchors], eval_set.person_of(at)
        found = Alignment(logits, eval_set.labels[at], people, len(at) - len(eval_set.unseen))
        return found if found.helps(logits) else None

    key = [id(one) for one in anchors]
    if (alignment := anchors[0].remember(f"alignment-{key}", fit)) is None:
        return plain
    return model.remember(f"aligned-{key}", lambda: alignment.margins(model.memo[LOGITS]))


class RecordTrace:
    """The filter of one request, for one model: its `peers` and its `chosen` decide which.

    Args:
        relearned: Read the margins after brief training on retained rows.
        everyone: Read the monitor rows, even if they chose the model.
    """

    def __init__(
        self,
        eval_set: EvalSet,
        outputs: Outputs,
        retrains: Sequence[Outputs],
        relearned: bool = False,
        everyone: bool = False,
    ) -> None:
        if len(retrains) < MIN_REFERENCES:
            raise Undefined(TOO_FEW)
        self.eval_set, self.retrains, self.relearned = eval_set, retrains, relearned
        forgotten = len(eval_set.monitored) + len(eval_set.forget)
        used = ~np.isnan(self._all(retrains[0]))
        used[: len(eval_set.monitored)] &= everyone or not outputs.chosen
        self._used, self.rows = used, eval_set.traced[used]
        self.filter = MatchedFilter(
            np.array([self._margins(one) for one in retrains]),
            eval_set.labels[self.rows],
            eval_set.person_of(self.rows),
            int(used[:forgotten].sum()),
            np.array([self._margins(one) for one in outputs.peers]) if outputs.peers else None,
        )
        self.own = self.deviation(outputs)

    def deviation(self, model: Outputs) -> np.ndarray:
        return self.filter.deviation(self._margins(model))

    def trace(self, original: Outputs) -> Trace:
        before, total = self.deviation(original), self.filter.total
        return Trace.of(total(self.own), total(before), total(self.own - before).error)

    def people(self, original: Outputs | None) -> "People":
        sums, z, p = self.filter.each(self.own)
        shares = np.full(len(sums), np.nan)
        if original is not None:
            whole, sure, _ = self.filter.each(self.deviation(original))
            np.divide(sums, whole, shares, where=sure > 2)
        return People(self.eval_set.names[self.rows[self.filter.first_rows]], shares, z, p)

    def _all(self, model: Outputs) -> np.ndarray:
        if not self.relearned:
            return aligned(self.eval_set, model, self.retrains)
        if RELEARNED not in model.memo:
            raise Undefined("the model was not trained further")
        return model.memo[RELEARNED][self.eval_set.traced]

    def _margins(self, model: Outputs) -> np.ndarray:
        if not np.isfinite(found := self._all(model)[self._used]).all():
            raise Undefined("the model's outputs are not finite")
        return without_gaps(found) if len(found) else found


@dataclass(frozen=True)
class People:
    """Each forgotten person, or record. `shares` is NaN where the original shows too little."""

    names: np.ndarray
    shares: np.ndarray
    z: np.ndarray
    p: np.ndarray

    def most_extreme(self) -> Comparison:
        at = np.argmax(np.abs(self.z))
        return Comparison(float(self.z[at]), 0, 1, math.inf, least_p=float(self.p[at]))

    def corrected(self, least: float) -> "People":
        """For the other tests too, which have raised the smallest p-value to `least`."""
        factor = max(least / max(self.most_extreme().p_different, 1e-300), 1)
        return replace(self, p=np.clip(self.p * factor, least, 1))


def class_trace(
    eval_set: EvalSet, outputs: Outputs, original: Outputs, retrains: Sequence[Outputs]
) -> Trace:
    """Over all views. One that clearly keeps most stands instead, so erasing another hides none."""
    if len(retrains) < MIN_REFERENCES:
        raise Undefined(TOO_FEW)

    def values(models: Sequence[Outputs]) -> np.ndarray:
        views = np.array([[view.value for view in class_views(eval_set, m)] for m in models])
        return np.column_stack([views.mean(1), views])

    def gap(value: float, others: np.ndarray) -> tuple[Comparison, float]:
        # The rows are the same for all, so only seeds count. Their noise grows with the value.
        level, seeds = others.mean(), max(others.std(ddof=1), 1e-6)
        own, shared = seeds * max(value / max(level, 1), 1), seeds / math.sqrt(len(others))
        return Comparison(value, float(level), math.hypot(own, shared), len(others) - 1), own

    (own, before), plain = values([outputs, original]), values(retrains)
    null = values(outputs.peers) if outputs.peers else plain

    def trace(k: int) -> Trace:
        top, bottom = gap(float(own[k]), null[:, k]), gap(float(before[k]), plain[:, k])
        errors = (top[0].error, bottom[0].error) if outputs.peers else (top[1], bottom[1])
        return Trace.of(top[0], bottom[0], 0 if outputs is original else math.hypot(*errors))

    found = pooled = trace(0)
    for view in range(1, len(own)):
        with suppress(Undefined):
            if (one := trace(view)).low > max(pooled.high, 0.5) and one.share > found.share:
                found = one
    return found


def trace_of(
    eval_set: EvalSet, outputs: Outputs, original: Outputs | None, retrains: Sequence[Outputs]
) -> Trace:
    if original is None:
        raise Undefined("the original model is not available")
    if eval_set.classes:
        return class_trace(eval_set, outputs, original, retrains)
    return RecordTrace(eval_set, outputs, retrains).trace(original)


def trace_metrics(
    eval_set: EvalSet, outputs: Outputs, original: Outputs | None, retrains: Sequence[Outputs]
) -> Metrics:
    metrics = Metrics()
    try:
        trace = trace_of(eval_set, outputs, original, retrains)
        metrics.update(zip(NAMES, (trace.share, trace.low, trace.high), strict=True))
    except Undefined as reason:
        metrics.absent.update(dict.fromkeys(NAMES, str(reason)))
    return metrics

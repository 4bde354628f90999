"""Is a model's statistic one that a retrain could have given?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from .arrays import Undefined
from .eval_set import EvalSet, Outputs
from .evidence import Test
from .references import ReferenceScores
from .statistics import Statistic, combine

MIN_REFERENCES = 3
TOO_FEW = f"it needs {MIN_REFERENCES} or more references"
# Sampling noise cannot be estimated from a handful of rows.
MIN_ROWS = 10
# A retrain can still name a class that it never saw, once in a long while.
BLIND_SLACK = 0.01


@dataclass(frozen=True)
class Comparison:
    """A model's value against the retrains' mean. The gap over `error` follows Student's t.

    Attributes:
        seeds_dominate: Whether the retrains' own spread is most of the error.
        least_p: For the most extreme of several values: its corrected p-value.
        blind: Whether it stands against chance, for want of references.
    """

    value: float
    reference_mean: float
    error: float
    freedom: float
    seeds_dominate: bool = False
    least_p: float = 0.0
    blind: bool = False

    @classmethod
    def of(
        cls, value: float, retrains: Sequence[float], sample_variance: float, rows: int
    ) -> "Comparison":
        # The model is one draw, so it varies as a further retrain would.
        seeds = float(np.var(retrains, ddof=1)) * (1 + 1 / len(retrains))
        total = seeds + sample_variance
        unsure = seeds**2 / (len(retrains) - 1) + sample_variance**2 / max(rows - 1, 1)
        freedom = total**2 / unsure if total > 1e-30 else math.inf
        error = max(math.sqrt(total), 1 / rows)
        return cls(value, float(np.mean(retrains)), error, freedom, seeds > sample_variance)

    @property
    def gap(self) -> float:
        return self.value - self.reference_mean

    @property
    def p_different(self) -> float:
        return self.p_beyond(0)

    def p_beyond(self, allowance: float) -> float:
        """Small means that the gap is shown to be larger than this, in either direction."""
        tail = special.stdtr(self.freedom, (allowance - abs(self.gap)) / self.error)
        return float(np.clip(2 * tail, self.least_p, 1))

    def p_outside(self, tolerance: float) -> float:
        """Two one-sided tests: small means that the gap is shown to lie within ± tolerance."""
        return float(special.stdtr(self.freedom, (abs(self.gap) - tolerance) / self.error))

    @property
    def interval(self) -> tuple[float, float]:
        """95%, for the gap."""
        reach = float(special.stdtrit(self.freedom, 0.975)) * self.error
        return self.gap - reach, self.gap + reach


def holm(
    p_values: Sequence[float] | np.ndarray, weights: Sequence[float] | None = None
) -> list[float]:
    """A test of more weight gets more of the error rate."""
    shares = np.ones(len(p_values)) if weights is None else np.array(weights, float)
    scaled = np.array(p_values) / shares
    order, adjusted = np.argsort(scaled), np.empty(len(scaled))
    adjusted[order] = np.maximum.accumulate(scaled[order] * shares[order][::-1].cumsum()[::-1])
    return np.minimum(adjusted, 1).tolist()


class NullDistribution:
    """The retrains of one request. Each is scored against the others, never against itself."""

    def __init__(self, eval_set: EvalSet, retrains: Sequence[Outputs]) -> None:
        self.eval_set, self.retrains = eval_set, retrains
        self.folds = ReferenceScores.of(retrains).folds()
        self._nulls: dict[str, tuple[list[float], Statistic]] = {}

    def compare(self, test: Test, outputs: Outputs) -> Comparison:
        if len(self.retrains) < MIN_REFERENCES:
            return self._blind(test, outputs)
        if test.name not in self._nulls:
            nulls = list(map(test.measure, self.retrains, self.folds))
            self._nulls[test.name] = [null.value for null in nulls], combine(nulls)
        values, mean = self._nulls[test.name]
        folds = self.folds if test.calibrated else self.folds[:1]
        own = _enough(combine([test.measure(outputs, others) for others in folds]))
        noise = combine([own, mean], [1, -1]).variance(self.eval_set.people)
        return Comparison.of(own.value, values, noise, own.rows)

    def _blind(self, test: Test, outputs: Outputs) -> Comparison:
        if test.blind is None:
            raise Undefined(TOO_FEW)
        own = _enough(test.measure(outputs, ()))
        error = max(math.sqrt(own.variance(self.eval_set.people) + BLIND_SLACK**2), 1 / own.rows)
        return Comparison(own.value, test.blind, error, own.rows - 1, blind=True)


def _enough(statistic: Statistic) -> Statistic:
    if statistic.rows < MIN_ROWS:
        raise Undefined(f"it needs {MIN_ROWS} or more rows")
    return statistic

"""Is a model's statistic one that a retrain could have given?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from .arrays import Undefined
from .eval_set import EvalSet, Outputs
from .evidence import Test
from .references import ReferenceScores
from .statistics import Statistic, combine

MIN_REFERENCES = 3
# Sampling noise cannot be estimated from a handful of rows.
MIN_ROWS = 10
# A retrain can still name a class that it never saw, once in a long while.
BLIND_SLACK = 0.01


@dataclass(frozen=True)
class Comparison:
    """A model's value against the retrains' mean, with both sources of noise."""

    value: float
    reference_mean: float
    seed_variance: float
    sample_variance: float
    references: int
    rows: int

    @classmethod
    def of(
        cls, value: float, retrains: Sequence[float], sample_variance: float, rows: int
    ) -> "Comparison":
        # The model is one draw, so it varies as a further retrain would.
        seeds = float(np.var(retrains, ddof=1)) * (1 + 1 / len(retrains))
        return cls(value, float(np.mean(retrains)), seeds, sample_variance, len(retrains), rows)

    @property
    def gap(self) -> float:
        return self.value - self.reference_mean

    @property
    def error(self) -> float:
        return max(math.sqrt(self.seed_variance + self.sample_variance), 1 / self.rows)

    @property
    def freedom(self) -> float:
        if self.seed_variance < 1e-30:
            return math.inf
        return (self.references - 1) * (1 + self.sample_variance / self.seed_variance) ** 2

    @property
    def p_different(self) -> float:
        return float(2 * stats.t.sf(abs(self.gap) / self.error, self.freedom))

    def p_outside(self, tolerance: float) -> float:
        """Two one-sided tests: small means that the gap is shown to lie within ± tolerance."""
        return float(stats.t.sf((tolerance - abs(self.gap)) / self.error, self.freedom))

    @property
    def interval(self) -> tuple[float, float]:
        """95%, for the gap."""
        reach = float(stats.t.isf(0.025, self.freedom)) * self.error
        return self.gap - reach, self.gap + reach


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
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
            raise Undefined(f"it needs {MIN_REFERENCES} or more references")
        own = _enough(test.measure(outputs, ()))
        noise = own.variance(self.eval_set.people) + BLIND_SLACK**2
        return Comparison(own.value, test.blind, 0.0, noise, 0, own.rows)


def _enough(statistic: Statistic) -> Statistic:
    if statistic.rows < MIN_ROWS:
        raise Undefined(f"it needs {MIN_ROWS} or more rows")
    return statistic

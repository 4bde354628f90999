"""Figures that know their own sampling noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import roc_curve

from .arrays import Undefined

# In standard errors: far beyond what any number of requests would meet by chance.
SIGNIFICANT = 4


@dataclass(frozen=True)
class Statistic:
    """A value, and each row's share of its sampling error.

    Two models' statistics on the same rows subtract row by row. The variance of the difference is
    then what a paired bootstrap within classes converges to, without the resampling.
    """

    value: float
    errors: np.ndarray
    rows: int

    def __float__(self) -> float:
        return self.value

    def variance(self, people: np.ndarray | None = None) -> float:
        """Rows of one person count as one draw."""
        if people is None:
            return float(self.errors @ self.errors)
        totals = np.bincount(np.unique(people, return_inverse=True)[1], self.errors)
        return float(totals @ totals)


def combine(statistics: Sequence[Statistic], weights: Sequence[float] | None = None) -> Statistic:
    """A weighted sum; by default the mean. It is as sure as its part with the fewest rows."""
    shares = np.full(len(statistics), 1 / len(statistics)) if weights is None else np.array(weights)
    value = float(shares @ [s.value for s in statistics])
    return Statistic(
        value, shares @ [s.errors for s in statistics], min(s.rows for s in statistics)
    )


def mean_of(
    values: np.ndarray, positions: np.ndarray, labels: np.ndarray, mix: np.ndarray | None = None
) -> Statistic:
    """The mean of `values`, which belong to `positions`. `mix` reweights to these class shares."""
    if len(positions) == 0:
        raise Undefined("there are no such rows to score")
    own = labels[positions]
    counts = np.bincount(own)[own]
    weights = np.ones(len(own)) if mix is None else mix[own] / counts
    weights = weights / weights.sum()
    value = float(weights @ values)
    # A class of one row has no spread of its own, so it is set against the whole.
    centres = np.where(counts > 1, np.bincount(own, values)[own] / counts, value)
    errors = np.zeros(len(labels))
    errors[positions] = weights * (values - centres) * np.sqrt(counts / np.maximum(counts - 1, 1))
    return Statistic(value, errors, len(positions))


def d_prime(scores: np.ndarray, high: np.ndarray, low: np.ndarray, labels: np.ndarray) -> Statistic:
    """The distance between two sets' mean scores, in standard deviations."""
    distance = combine([mean_of(scores[at], at, labels) for at in (high, low)], [1, -1])
    variance = combine(
        [mean_of(np.square(scores[at] - scores[at].mean()), at, labels) for at in (high, low)]
    )
    spread = max(variance.value, 1e-24) ** 0.5
    errors = distance.errors / spread - distance.value * variance.errors / (2 * spread**3)
    return Statistic(distance.value / spread, errors, distance.rows)


def matched(
    members: np.ndarray, others: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both sides, cut to the classes that both have, and the members' class shares."""
    members, others = (
        a[np.isin(labels[a], labels[b])] for a, b in ((members, others), (others, members))
    )
    if len(members) == 0:
        raise Undefined("no forgotten row has a held-out row of its class to be compared with")
    return members, others, np.bincount(labels[members], minlength=labels.max() + 1) / len(members)


def auc(
    scores: np.ndarray, members: np.ndarray, others: np.ndarray, labels: np.ndarray
) -> Statistic:
    """P(a member outscores a non-member of its own class), ties counting half."""
    members, others, mix = matched(members, others, labels)
    both = np.concatenate([members, others])
    # One ranking for all classes, in which each class keeps to a band of its own.
    banded = labels[both] * (len(both) + 1.0) + rankdata(scores[both])
    sides = np.split(banded, [len(members)])
    beaten = []
    for own, rivals, rows in ((*sides, members), (*sides[::-1], others)):
        rivals, band = np.sort(rivals), labels[rows] * (len(both) + 1.0)
        below = (np.searchsorted(rivals, own, "left") + np.searchsorted(rivals, own, "right")) / 2
        start, end = np.searchsorted(rivals, [band, band + len(both) + 1])
        beaten.append(mean_of((below - start) / (end - start), rows, labels, mix))
    fewest = min(len(members), len(others))
    return Statistic(beaten[0].value, beaten[0].errors - beaten[1].errors, fewest)


@dataclass(frozen=True)
class Lead:
    """The AUC of some rows against held-out ones, and its standard error."""

    value: float
    error: float

    @property
    def significant(self) -> bool:
        return self.value - 0.5 > SIGNIFICANT * self.error


def lead(
    scores: np.ndarray,
    members: np.ndarray,
    others: np.ndarray,
    labels: np.ndarray,
    people: np.ndarray,
) -> Lead:
    found = auc(scores, members, others, labels)
    # A handful of rows can show no spread, so the error is at least that of random ranks.
    least = (1 / len(set(people[members])) + 1 / len(set(people[others]))) / 12
    return Lead(found.value, float(np.sqrt(max(found.variance(people), least))))


def roc(
    scores: np.ndarray, members: np.ndarray, others: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates, with non-members reweighted to the members' class mix."""
    members, others, mix = matched(members, others, labels)
    weights = mix[labels[others]] / np.bincount(labels[others])[labels[others]]
    false, true, _ = roc_curve(
        np.repeat([1, 0], [len(members), len(others)]),
        np.concatenate([scores[members], scores[others]]),
        sample_weight=np.concatenate([np.ones(len(members)), weights]),
        drop_intermediate=False,
    )
    return false, true


def tpr_at(false: np.ndarray, true: np.ndarray, rate: float) -> float:
    """The best true positive rate within a false positive rate. Nothing is interpolated."""
    return float(true[false <= rate + 1e-12].max())


def skill(logits: np.ndarray, labels: np.ndarray) -> float | None:
    """How far the classes' mean AUC lies above chance. Accuracy would mislead where one is rare."""
    centred, present = logits - logits.mean(1, keepdims=True), np.unique(labels)[:20]
    if len(present) < 2:
        return None
    ranks, own = rankdata(centred[:, present], axis=0), labels[:, None] == present
    # The AUC less a half is the difference of the two sides' mean ranks, as a share of all rows.
    return float(np.mean(ranks.mean(0, where=own) - ranks.mean(0, where=~own))) / len(labels)

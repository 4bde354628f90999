"""Add up, over the forgotten rows, how far a model's margins lie above the references'.

Held-out rows are placebos. What a model shows on them too is its way of training, and what is left
of their margins gives the noise.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse, special, stats

from .arrays import Undefined
from .comparison import Comparison, holm

LEAST_PLACEBOS = 30
# Training moves a row less as its margin rises past 0, over this share of the margins' deviation.
FADE = 0.4
# A row's own variance is shrunk towards that of rows like it, with this many pseudo-observations.
PRIOR = 10
LEAST_CLASS_ROWS, LEAST_BIN_ROWS, MOST_BINS = 20, 60, 8
# Deterministic learners have no seed noise. This is above float32's rounding.
LEAST_VARIANCE = 1e-10
# A few placebos can look light-tailed by chance.
LEAST_KURTOSIS = 0.5


class MatchedFilter:
    """For the first `count` rows, with the others as placebos.

    Args:
        references: Margins, a row for each model that never saw the data.
        people: Equal for rows of one person.
        peers: Margins of the references after the method that is being judged, if known.
    """

    def __init__(
        self,
        references: np.ndarray,
        labels: np.ndarray,
        people: np.ndarray,
        count: int,
        peers: np.ndarray | None = None,
    ) -> None:
        if count == 0:
            raise Undefined("there are no such rows to score")
        self.count, self.placebo = count, slice(count, None)
        _, self.first_rows, members = np.unique(people[:count], True, True)
        others = np.unique(people[count:], return_inverse=True)[1]
        self.people, self.members = np.r_[members, others + members.max() + 1], members.max() + 1
        if others.max(initial=0) + 1 < LEAST_PLACEBOS:
            raise Undefined(f"it needs held-out rows of {LEAST_PLACEBOS} or more people")

        signals, seeds = self._standardised(references), len(references)
        self.mean, own = signals.mean(0), signals.var(0, ddof=1)
        order = count + np.argsort(self.mean[count:])
        self._bins = np.array_split(order, int(np.clip(len(order) // LEAST_BIN_ROWS, 1, MOST_BINS)))
        self.variance = ((seeds - 1) * own + PRIOR * self._like(own)) / (seeds - 1 + PRIOR)
        hardness = special.expit(-(references / self._spread(references)).mean(0) / FADE)
        self.weights = np.maximum(hardness / hardness.max(), 1e-12) / np.sqrt(self.variance)

        influence = self.weights * self.variance / np.sqrt(self.variance.mean())
        habits = [] if peers is None else [self._standardised(peers).mean(0) - self.mean]
        self._fit_placebos(labels, [np.ones(len(labels)), self.mean, influence, *habits])
        self._calibrate(signals - self.mean)

    def deviation(self, margins: np.ndarray) -> np.ndarray:
        """What the other methods take. They are linear in it."""
        return self._standardised(margins) - self.mean

    def total(self, deviation: np.ndarray) -> Comparison:
        residuals = self._residuals(deviation)
        sums, variances = self._by_person(residuals)
        own, placebo = variances[: self.members], variances[self.members :]
        scale, kurtosis, freedom = self._noise(sums[self.members :], placebo)
        fit = np.bincount(self.people[self.placebo], self._leverage * residuals[self.placebo])
        variance = (scale * own.sum() + fit @ fit) * self._inflation
        # A sum over many people has lighter tails than one person has.
        kurtosis *= (own @ own) / own.sum() ** 2
        return _student(sums[: self.members].sum(), variance, kurtosis, min(freedom, self._freedom))

    def unsigned(self, deviation: np.ndarray) -> Comparison:
        """The same for the residuals' sizes, so that errors of opposite sign cannot cancel."""
        sizes = np.abs(self._z_scores(deviation)).clip(0.05)
        # By rank, as if they were normal: no few rows can then decide.
        halves = special.ndtri(0.5 + (stats.rankdata(sizes) - 0.5) / (2 * len(sizes)))
        return self.total(halves * np.sqrt(self.variance))

    def each(self, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each forgotten person's sum, its z score, and its p-value corrected for their number."""
        sums, variances = self._by_person(self._residuals(deviation))
        own, placebo = np.split(sums / np.sqrt(variances), [self.members])
        scale, kurtosis, freedom = self._noise(placebo, np.ones(len(placebo)))
        scale *= self._optimism
        unit = _student(0, scale, kurtosis, freedom)
        fitted = 2 * stats.t.sf(np.abs(own) / unit.error, unit.freedom)
        seen = 1 - np.searchsorted(np.sort(np.abs(placebo)), np.abs(own)) / len(placebo)
        return sums[: self.members], own / np.sqrt(scale), np.array(holm(np.maximum(fitted, seen)))

    def advantage(self, deviation: np.ndarray) -> float:
        """At most how far an attacker's true positive rate exceeds the false one, with 95%.

        That is for one person, on average, and for any attack on these margins.
        """
        squares = max(np.square(self._z_scores(deviation)[: self.count]).sum(), self.count)
        # The ideal attacker knows the references' mean without error.
        distance = special.chndtrinc(squares, self.count, 0.05) * self._known / self.members
        return float(2 * special.ndtr(np.sqrt(distance) / 2) - 1)

    def _fit_placebos(self, labels: np.ndarray, columns: list[np.ndarray]) -> None:
        """Weighted least squares on these columns, and on each class that has rows enough."""
        sizes = np.bincount(labels[self.placebo], minlength=labels.max() + 1)
        classes = sparse.eye(len(sizes), format="csr")[labels][:, sizes >= LEAST_CLASS_ROWS]
        self._design = sparse.hstack([classes, np.column_stack(columns)], format="csr")
        placebo = self._design[self.placebo]
        self._weighted = placebo.T.multiply(self.variance.mean() / self.variance[self.placebo])
        self._inverse = np.linalg.pinv((self._weighted @ placebo).toarray(), 1e-10, hermitian=True)
        # Fits leave the placebos' variances this much too small, and the others' as much too large.
        self._optimism = 1 / (1 - (placebo.shape[1] + 2 * len(self._bins)) / placebo.shape[0])
        asked = self._design[: self.count].T @ self.weights[: self.count]
        self._leverage = self._weighted.T @ (self._inverse @ asked)

    def _calibrate(self, deviations: np.ndarray) -> None:
        """The references show how the forgotten rows move together, which no placebo can."""
        seeds, self._least_correlation = len(deviations), 0.0
        self._inflation, self._freedom, self._known = 1.0, np.inf, 1 + 1 / seeds
        residuals = np.array([self._residuals(one) for one in deviations[:24]])
        sizes = self.weights * np.sqrt(self.variance)
        pairs = [self._pairs(self.weights * one).sum() for one in residuals]
        self._least_correlation = _ratio(np.mean(pairs), self._pairs(sizes).sum())
        totals = residuals[:, : self.count] @ self.weights[: self.count]
        expected = np.mean([self.total(one).error ** 2 for one in deviations[:3]])
        excess, freedom = np.mean(np.square(totals)) / expected, min(len(totals), seeds - 1)
        if stats.chi2.sf(excess * freedom, freedom) < 0.01:
            self._inflation, self._freedom = excess, freedom

    def _residuals(self, deviation: np.ndarray) -> np.ndarray:
        fit = self._inverse @ (self._weighted @ deviation[self.placebo])
        return deviation - self._design @ fit

    def _variances(self, residuals: np.ndarray) -> np.ndarray:
        """A model that was trained another way may be noisier, and more so on some rows."""
        found = self.variance * self._like(np.square(residuals) / self.variance)
        return np.maximum(found, LEAST_VARIANCE)

    def _z_scores(self, deviation: np.ndarray) -> np.ndarray:
        residuals = self._residuals(deviation)
        scores = residuals / np.sqrt(self._variances(residuals))
        scores[: self.count] /= self._optimism
        return scores

    def _by_person(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each person's weighted sum, and its variance."""
        terms, sizes = self.weights * residuals, self.weights * np.sqrt(self._variances(residuals))
        most = self._pairs(sizes)
        seen = _ratio(self._pairs(terms)[self.members :].sum(), most[self.members :].sum())
        correlation = max(seen, self._least_correlation)
        variances = np.bincount(self.people, np.square(sizes)) + correlation * most
        return np.bincount(self.people, terms), variances

    def _pairs(self, values: np.ndarray) -> np.ndarray:
        """For each person, the sum of products over pairs of different rows."""
        return np.bincount(self.people, values) ** 2 - np.bincount(self.people, np.square(values))

    def _noise(self, sums: np.ndarray, variances: np.ndarray) -> tuple[float, float, float]:
        """Of placebo people: the factor on their variances, their kurtosis, and its freedom."""
        scale = max(sums @ sums / variances.sum(), 0.25) * self._optimism
        fourth = np.sum(sums**4) / (variances @ variances) / (scale / self._optimism) ** 2
        kurtosis = max(fourth - 3, LEAST_KURTOSIS)
        return scale, kurtosis, 2 * variances.sum() ** 2 / (variances @ variances) / (kurtosis + 2)

    def _like(self, values: np.ndarray) -> np.ndarray:
        """For each row, the mean of these values over placebo rows with about its margin."""
        centres, means = ([some[at].mean() for at in self._bins] for some in (self.mean, values))
        return np.maximum(
            np.interp(self.mean, centres, means), np.mean(means) / 20 + LEAST_VARIANCE
        )

    def _standardised(self, margins: np.ndarray) -> np.ndarray:
        centre = margins[..., self.placebo].mean(-1, keepdims=True)
        return (margins - centre) / self._spread(margins)

    def _spread(self, margins: np.ndarray) -> np.ndarray:
        return np.maximum(margins[..., self.placebo].std(-1, keepdims=True), 1e-12)


def in_errors(found: Comparison) -> Comparison:
    return replace(found, value=found.value / found.error, error=1.0)


def _student(value: float, variance: float, kurtosis: float, freedom: float) -> Comparison:
    """Student's t with this variance and kurtosis, widened for a variance that is estimated."""
    tails = 4 + 6 / kurtosis
    error = np.sqrt(variance * (tails - 2) / tails)
    return Comparison(float(value), 0.0, float(error), float(1 / (1 / tails + 1 / freedom)))


def _ratio(part: float, whole: float) -> float:
    return float(np.clip(part / whole, 0, 1)) if whole > 0 else 0.0

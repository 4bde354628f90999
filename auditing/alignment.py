"""Take off a model's own linear mix of the classes, as held-out rows show it.

Where training ends at a high rate, that mix is most of the noise between seeds.
"""

import numpy as np

from .attacks import logit_margin, without_gaps

FOLDS = 10
PENALTY = 1e-3
ROWS_A_CLASS, MOST_CLASSES = 10, 200
# Alignment takes a little of the signal too, so it must cut the variance to this share.
WORTH = 0.75


def can_align(placebos: int, classes: int) -> bool:
    """With two classes, the filter's own regression does the same."""
    return 2 < classes <= min(placebos / ROWS_A_CLASS, MOST_CLASSES)


class Alignment:
    """To the mean logits of some references. The rows after the first `count` are held out."""

    def __init__(
        self, references: list[np.ndarray], labels: np.ndarray, people: np.ndarray, count: int
    ) -> None:
        self.labels, self.count = labels, count
        self.mean = sum(map(_centred, references), np.zeros(1)) / len(references)
        self.spread = self._plain(self.mean)[count:].std()
        x = self.mean / max(self.mean[count:].std(), 1e-12)
        self._x = np.column_stack([np.ones(len(x)), x])
        # No person is in the fit that corrects them, as no forgotten one is.
        folds = np.unique(people[count:], return_inverse=True)[1] % FOLDS
        self._folds = [count + np.flatnonzero(folds == fold) for fold in range(FOLDS)]
        self._squares = [self._x[at].T @ self._x[at] for at in self._folds]
        self._ridge = PENALTY * (len(x) - count) * np.eye(self._x.shape[1])

    def margins(self, logits: np.ndarray) -> np.ndarray:
        scale = self.spread / max(self._plain(logits)[self.count :].std(), 1e-12)
        left = scale * _centred(logits) - self.mean
        products = [self._x[at].T @ left[at] for at in self._folds]
        square, product = sum(self._squares, self._ridge), np.sum(products, 0)
        left[: self.count] -= self._x[: self.count] @ np.linalg.solve(square, product)
        for at, own, part in zip(self._folds, self._squares, products, strict=True):
            left[at] -= self._x[at] @ np.linalg.solve(square - own, product - part)
        return logit_margin(self.mean + left, self.labels)

    def helps(self, references: list[np.ndarray]) -> bool:
        def noise(margins: list[np.ndarray]) -> float:
            held_out = np.array(margins)[:, self.count :]
            return float((held_out / held_out.std(1, keepdims=True).clip(1e-12)).var(0).mean())

        aligned = [without_gaps(self.margins(logits)) for logits in references]
        return noise(aligned) + 1e-9 < WORTH * noise(list(map(self._plain, references)))

    def _plain(self, logits: np.ndarray) -> np.ndarray:
        return without_gaps(logit_margin(logits, self.labels))


def _centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(1, keepdims=True, dtype=np.float64)

"""How far a layer's features set the forgotten classes' own training rows apart."""

import numpy as np
from sklearn.linear_model import ridge_regression

from .arrays import Undefined, as_matrix
from .eval_set import EvalSet, Outputs
from .probes import standardise
from .statistics import Statistic, combine, d_prime

FOLDS = 5
# For each row, on standardised features.
PENALTY = 0.2


def separation(eval_set: EvalSet, outputs: Outputs, layer: str) -> Statistic:
    """Their distance from retained rows in deviations, along a cross-validated discriminant."""
    return _both(eval_set, outputs, layer)[0]


def familiarity(eval_set: EvalSet, outputs: Outputs, layer: str) -> Statistic:
    """Their distance from held-out rows of their class, along the same discriminant.

    A model that never saw the class cannot tell these apart, however it was trained.
    """
    if (found := _both(eval_set, outputs, layer)[1]) is None:
        raise Undefined("the class has too few held-out rows")
    return found


def _both(eval_set: EvalSet, outputs: Outputs, layer: str) -> tuple[Statistic, Statistic | None]:
    def compute() -> tuple[Statistic, Statistic | None]:
        labels, held_out = eval_set.labels, np.flatnonzero(eval_set.probe_target)
        learned = eval_set.probed + np.arange(eval_set.learned)
        counts = np.bincount(labels[learned], minlength=max(eval_set.classes) + 1)
        classes = [label for label in eval_set.classes if counts[label] >= FOLDS]
        retained = learned[~np.isin(labels[learned], eval_set.classes)]
        if not classes or len(retained) < FOLDS:
            raise Undefined(f"it needs {FOLDS} or more training rows of the class")
        x = as_matrix(np.concatenate([outputs.learned[layer], outputs.features[layer][held_out]]))
        rows = np.concatenate([learned, held_out])
        found = _scores(
            standardise(x[: len(learned)], x)[1].numpy(), labels[rows], classes, len(learned)
        )
        apart, known = [], []
        for label, column in zip(classes, found.T, strict=True):
            scores = np.zeros(len(labels))
            scores[rows] = column
            own, unseen = (some[labels[some] == label] for some in (learned, held_out))
            apart.append(d_prime(scores, own, retained, labels))
            known += [d_prime(scores, own, unseen, labels)] if len(unseen) >= FOLDS else []
        return _pooled(apart), _pooled(known) if known else None

    return outputs.remember(f"separation-{layer}", compute)


def _scores(x: np.ndarray, labels: np.ndarray, classes: list[int], learned: int) -> np.ndarray:
    """Each row's score for each class, from a fit to the first `learned` rows of other folds."""
    folds = np.empty(len(x), int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(x)) % FOLDS
    targets, scores = labels[:, None] == classes, np.empty((len(x), len(classes)))
    for fold in range(FOLDS):
        known = np.flatnonzero(folds[:learned] != fold)
        centre, level = x[known].mean(0), targets[known].mean(0)
        # An estimator's checks of its input take longer than so small a fit.
        weights = ridge_regression(
            x[known] - centre, targets[known] - level, PENALTY * len(known), check_input=False
        )
        scores[folds == fold] = (x[folds == fold] - centre) @ np.atleast_2d(weights).T + level
    return scores


def _pooled(parts: list[Statistic]) -> Statistic:
    mean = combine(parts)
    return Statistic(mean.value, mean.errors, sum(part.rows for part in parts))

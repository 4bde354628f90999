"""Probes that try to read "was forgotten" from frozen features."""

import math
import warnings
from typing import Literal

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit
from sklearn.neural_network import MLPClassifier

from .arrays import Array, Undefined, as_matrix, as_numpy

Probe = Literal["linear", "mlp"]
# Past this width a Hessian costs more than L-BFGS's extra iterations.
NEWTON_WIDTH = 640


def linear_probe_recovery(
    features: Array,
    is_forgotten: Array,
    *,
    probe: Probe = "linear",
    folds: int = 5,
    seed: int = 0,
) -> float:
    """Balanced accuracy of a probe that tells forgotten rows from the rest; 0.5 is chance.

    Every row is scored by cross-validation. `folds=1` is Mirage's single 70/30 split.
    """
    target = as_numpy(is_forgotten).astype(bool)
    scores = probe_scores(features, target, probe=probe, folds=folds, seed=seed)
    return balanced_accuracy(scores, target)


def balanced_accuracy(scores: np.ndarray, target: np.ndarray) -> float:
    scored = ~np.isnan(scores)
    hits, target = (scores[scored] > 0) == target[scored], target[scored]
    return float(hits[target].mean() + hits[~target].mean()) / 2


def probe_scores(
    features: Array,
    target: np.ndarray,
    *,
    probe: Probe = "linear",
    folds: int = 5,
    seed: int = 0,
    starts: dict[int, torch.Tensor] | None = None,
) -> np.ndarray:
    """Each row's score from a probe that never saw it: positive means forgotten, NaN unscored.

    `starts` holds each fold's weights from an earlier call on similar features, and is updated.
    """
    starts = {} if starts is None else starts
    x = as_matrix(features)
    if target.shape != (len(x),):
        raise ValueError(f"Expected one flag for each of {len(x)} rows, got shape {target.shape}.")
    if probe not in ("linear", "mlp"):
        raise ValueError(f"probe must be 'linear' or 'mlp', not {probe!r}.")
    needed = max(folds, 5)
    if min(target.sum(), (~target).sum()) < needed:
        raise Undefined(f"a probe needs at least {needed} forgotten rows and {needed} others")
    splitter = (
        StratifiedKFold(folds, shuffle=True, random_state=seed)
        if folds > 1
        else StratifiedShuffleSplit(1, test_size=0.3, random_state=seed)
    )
    scores = np.full(len(x), np.nan)
    weights = None
    for fold, (train, test) in enumerate(splitter.split(target, target)):
        fitted, scored = standardise(x[train], x[test])
        if probe == "mlp":
            scores[test] = _mlp_scores(fitted, target[train], scored, seed)
        else:
            # The optimum is unique, so starting from another fit leaks nothing.
            weights = starts[fold] = fit_logistic(fitted, target[train], starts.get(fold, weights))
            scores[test] = as_numpy(scored @ weights[:-1] + weights[-1])
    return scores


def standardise(train: torch.Tensor, test: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean = train.mean(0)
    train = train - mean
    scale = torch.linalg.vector_norm(train, dim=0) / len(train) ** 0.5
    scale = torch.where(scale > 1e-12 * mean.abs(), scale, 1)
    return train.div_(scale), (test - mean) / scale


def fit_logistic(
    x: torch.Tensor, target: np.ndarray, start: torch.Tensor | None = None
) -> torch.Tensor:
    """Weights, then the bias, of logistic regression with scikit-learn's default penalty."""
    if 2 * len(x) < x.shape[1]:
        # The penalty keeps the weights within the span of the rows.
        basis = torch.block_diag(torch.linalg.qr(x.T).Q, x.new_ones(1, 1))
        inside = None if start is None else start @ basis
        return basis @ fit_logistic(x @ basis[:-1, :-1], target, inside)
    if x.shape[1] > NEWTON_WIDTH and not x.is_cuda:
        model = LogisticRegression(max_iter=1000).fit(as_numpy(x.float()), target)
        return x.new_tensor(np.append(model.coef_, model.intercept_))
    x = torch.cat([x, x.new_ones(len(x), 1)], 1)
    coarse, y = x.float(), x.new_tensor(target)
    penalty = x.new_ones(x.shape[1])
    penalty[-1] = 0

    def objective(w: torch.Tensor, z: torch.Tensor) -> float:
        return float(torch.nn.functional.softplus(z).sum() - y @ z + w[:-1] @ w[:-1] / 2)

    w = x.new_zeros(x.shape[1]) if start is None else start
    z = x @ w
    if (loss := objective(w, z)) > (at_zero := len(x) * math.log(2)):
        w, z, loss = 0 * w, 0 * z, at_zero
    for _ in range(100):
        p = z.sigmoid()
        gradient = (p - y) @ x + penalty * w
        # The Hessian only steers. Single precision, and rows that carry curvature, suffice.
        curvature = p * (1 - p)
        active = curvature > 1e-4 * curvature.mean()
        scaled = coarse[active] * curvature[active].sqrt().float()[:, None]
        hessian = (scaled.T @ scaled).double()
        hessian.diagonal().add_(penalty + 1e-6)
        step = torch.linalg.solve(hessian, gradient)
        decrement, shift = gradient @ step, x @ step
        size, before = 1.0, loss
        while (loss := objective(w - size * step, z - size * shift)) > before and size > 1e-6:
            size /= 2
        w, z = w - size * step, z - size * shift
        if decrement.abs() < 1e-4:
            break
    return w


def _mlp_scores(x: torch.Tensor, target: np.ndarray, test: torch.Tensor, seed: int) -> np.ndarray:
    # Early stopping watches a tenth of the rows. With few rows, that tenth stops it untrained.
    enough = min(target.sum(), (~target).sum()) >= 200
    model = MLPClassifier((128,), early_stopping=bool(enough), random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(as_numpy(x.float()), target)
    return model.predict_proba(as_numpy(test.float()))[:, 1] - 0.5

"""Recover a forgotten class from frozen features, given a few labelled rows."""

import warnings

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from .arrays import Array, as_matrices, as_matrix, as_numpy
from .probes import standardise


def head_predictions(gallery: Array, labels: np.ndarray, queries: Array) -> np.ndarray:
    """What a new all-class head, fitted on the gallery, says about each query."""
    known, asked = standardise(*as_matrices(gallery, queries))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        head = LogisticRegression(max_iter=200, tol=1e-3).fit(as_numpy(known), labels)
    return head.predict(as_numpy(asked))


def neighbour_predictions(
    gallery: Array, labels: np.ndarray, queries: Array, k: int = 5, normalise: bool = True
) -> np.ndarray:
    """The vote of each query's k nearest gallery rows. A tie goes to the nearest tied class."""
    known, asked = as_matrices(gallery, queries)
    if normalise:
        known, asked = (torch.nn.functional.normalize(x).float() for x in (known, asked))
    nearest = [
        torch.cdist(block, known).topk(min(k, len(known)), largest=False).indices
        for block in asked.split(2048)
    ]
    votes = labels[as_numpy(torch.cat(nearest))]
    support = (votes[:, :, None] == votes[:, None, :]).sum(2)
    return votes[np.arange(len(votes)), support.argmax(1)]


def leace(features: Array, concept: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """The least change that equalises two sets' means (Belrose et al., 2023).

    Returns the mean and a matrix. The erased features are `x - (x - mean) @ matrix`.
    """
    x = as_matrix(features)
    mean, z = x.mean(0), x.new_tensor(concept - np.mean(concept))
    x = x - mean
    cross = z @ x / len(x)
    # With one binary concept, W⁺QQᵀW is this outer product.
    direction = torch.linalg.pinv(x.T @ x / len(x), hermitian=True) @ cross
    return mean, torch.outer(direction, cross) / (direction @ cross).clamp(min=1e-30)

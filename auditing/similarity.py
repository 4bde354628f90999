"""Geometry of representations: linear CKA and Mirage's separability."""

import torch

from .arrays import Array, Undefined, as_matrices


def linear_cka(x: Array, y: Array, *, centred: bool = True, debiased: bool = True) -> float:
    """Similarity of two representations of the same rows, from about 0 to 1.

    `centred=False` is the Mirage paper's equation 11, which pushes non-negative features
    towards 1. It is never debiased.

    >>> round(linear_cka([-2, -1, 0, 1, 2], [-2, -1, 0, 2, 1]), 6)
    0.922581
    """
    a, b = as_matrices(x, y)
    if len(a) != len(b):
        raise ValueError(f"CKA compares the same rows, but got {len(a)} and {len(b)} of them.")
    if len(a) < 4:
        raise Undefined("CKA needs at least 4 rows")
    if centred:
        a, b = _centre(a), _centre(b)
    debiased = debiased and centred
    own_a, own_b = hsic(a, a, debiased), hsic(b, b, debiased)
    if min(own_a, own_b) <= 0:
        raise Undefined("a representation does not vary between rows")
    return hsic(a, b, debiased) / own_a**0.5 / own_b**0.5


def hsic(x: torch.Tensor, y: torch.Tensor, debiased: bool = True) -> float:
    """Linear HSIC of centred features, without an n × n Gram matrix."""
    n = len(x)
    cross = (x.T @ y).square().sum()
    if not debiased:
        return float(cross) / (n - 1) ** 2
    a, b = x.square().sum(1), y.square().sum(1)
    correction = n / (n - 2) * (a @ b) - a.sum() * b.sum() / ((n - 1) * (n - 2))
    return float(cross - correction) / (n * (n - 3))


def separability(forget_features: Array, retain_features: Array) -> float:
    """‖μ_F − μ_R‖² / (tr Σ_F + tr Σ_R), the Mirage paper's equation 12.

    >>> separability([0, 2], [4, 6])
    4.0
    """
    forget, retain = as_matrices(forget_features, retain_features)
    if min(len(forget), len(retain)) < 2:
        raise Undefined("separability needs at least 2 rows a side")
    # The trace of a covariance is the sum of the variances, however few the rows.
    spread = forget.var(0).sum() + retain.var(0).sum()
    if spread == 0:
        raise Undefined("the features do not vary within either set")
    return float((forget.mean(0) - retain.mean(0)).square().sum() / spread)


def _centre(x: torch.Tensor) -> torch.Tensor:
    # Subtracting a row first makes a constant column exactly zero.
    x = x - x[0]
    return x - x.mean(0)

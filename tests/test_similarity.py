import doctest

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vestige.auditing import Undefined, linear_cka, separability, similarity

X, Y = [-2, -1, 0, 1, 2], [-2, -1, 0, 2, 1]


def gram_hsic(x, y):
    """The unbiased estimator of Song et al. (2012), from Gram matrices."""
    k, m, n = x @ x.T, y @ y.T, len(x)
    np.fill_diagonal(k, 0)
    np.fill_diagonal(m, 0)
    terms = (k * m).sum() + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)
    return terms / (n * (n - 3))


def test_docstring_examples():
    assert doctest.testmod(similarity) == (0, 2)


def test_known_values():
    x, y = (torch.tensor(v).double()[:, None] for v in (X, Y))
    assert similarity.hsic(x, y) == pytest.approx(4.766667)
    assert similarity.hsic(x, x) == pytest.approx(5.166667)
    assert linear_cka(X, Y) == pytest.approx(0.922581, abs=1e-6)
    assert linear_cka(X, Y, debiased=False) == pytest.approx(0.81)


@given(st.integers(0, 10**6), st.integers(10, 60), st.integers(2, 80))
def test_cka_matches_the_gram_form_and_ignores_rotation_scale_and_shift(seed, rows, width):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width))
    y = x[:, :2] @ rng.normal(size=(2, 5)) + rng.normal(size=(rows, 5))
    expected = gram_hsic(x, y) / np.sqrt(gram_hsic(x, x) * gram_hsic(y, y))
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    assert linear_cka(3 * x @ rotation + 7, torch.tensor(y)) == pytest.approx(expected, abs=1e-8)


def test_only_debiased_cka_sees_that_wide_features_are_independent():
    x, y = np.random.default_rng(0).normal(size=(2, 100, 512))
    assert linear_cka(x, y, debiased=False) == pytest.approx(0.84, abs=0.02)
    assert linear_cka(x, y) == pytest.approx(0, abs=0.05)
    assert linear_cka(abs(x), abs(y), centred=False) > 0.99


@pytest.mark.parametrize("rows", [3, 20, 300])
def test_separability_uses_the_trace_however_few_the_rows(rows):
    rng = np.random.default_rng(rows)
    forget, retain = rng.normal(1, 2, (rows, 64)), rng.normal(size=(200, 64))
    distance = np.square(forget.mean(0) - retain.mean(0)).sum()
    expected = distance / (np.trace(np.cov(forget.T)) + np.trace(np.cov(retain.T)))
    assert separability(forget, retain) == pytest.approx(expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: linear_cka(np.full((7, 3), 0.1), np.eye(7)),
        lambda: linear_cka([1, 2, 3], [1, 2, 3]),
        lambda: linear_cka([1, 2, 3, np.nan], [1, 2, 3, 4]),
        lambda: separability([1], [1, 2]),
        lambda: separability([1, 1], [2, 2]),
    ],
)
def test_no_number_is_made_up(call):
    with pytest.raises(Undefined):
        call()

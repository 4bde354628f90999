"""Measures of quality against scikit-learn, and leave-one-out moments against the direct ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from vestige.auditing.references import Moments
from vestige.auditing.utility import utility

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_every_measure_agrees_with_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    y = np.concatenate([np.arange(classes), rng.integers(classes, size=60)])
    logits = rng.normal(size=(len(y), classes)) + np.eye(classes)[y]
    guess, p, average = logits.argmax(1), softmax(logits, 1), "binary" if classes == 2 else "macro"
    ranked = (y, p[:, 1]) if classes == 2 else (np.eye(classes)[y], p)
    expected = {
        "accuracy": metrics.accuracy_score(y, guess),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, guess),
        "recall": metrics.recall_score(y, guess, average=average),
        "precision": metrics.precision_score(y, guess, average=average),
        "f1": metrics.f1_score(y, guess, average=average),
        "auroc": metrics.roc_auc_score(*ranked),
        "average_precision": metrics.average_precision_score(*ranked),
        "matthews_corrcoef": metrics.matthews_corrcoef(y, guess),
        "cohen_kappa": metrics.cohen_kappa_score(y, guess),
    }
    assert {name: utility(name, logits, y) for name in expected} == pytest.approx(
        expected, abs=1e-5
    )


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_leaving_a_model_out_gives_the_moments_of_the_others(seed, count):
    values = np.random.default_rng(seed).normal(5, 3, size=(count, 7))
    found = Moments.of(values).without(values[0])
    assert found.mean == pytest.approx(values[1:].mean(0))
    assert found.squares == pytest.approx(values[1:].var(0) * (count - 1), abs=1e-9)

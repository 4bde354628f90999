import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vestige.auditing import Undefined, linear_probe_recovery
from vestige.auditing.probes import fit_logistic


def reference_probe():
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


def cases():
    digits = load_digits()
    yield digits.data, digits.target == 8
    yield digits.data, digits.target == 0
    for rows, width in ((3000, 128), (1500, 300), (900, 700)):
        x, y = make_classification(rows, width, n_informative=20, weights=[0.85], random_state=0)
        yield np.maximum(x, 0).astype(np.float32), y == 1


@pytest.mark.parametrize(("x", "y"), list(cases()))
def test_lpr_is_within_half_a_point_of_scikit_learn(x, y):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    expected = balanced_accuracy_score(y, cross_val_predict(reference_probe(), x, y, cv=folds))
    assert linear_probe_recovery(torch.tensor(x), y) == pytest.approx(expected, abs=0.005)

    fit_x, test_x, fit_y, test_y = train_test_split(x, y, test_size=0.3, stratify=y, random_state=0)
    expected = balanced_accuracy_score(test_y, reference_probe().fit(fit_x, fit_y).predict(test_x))
    assert linear_probe_recovery(x, y, folds=1) == pytest.approx(expected, abs=0.005)


def test_noise_and_dead_features_give_chance():
    rng = np.random.default_rng(0)
    y = rng.random(1000) < 0.5
    assert linear_probe_recovery(rng.normal(size=(1000, 200)), y) == pytest.approx(0.5, abs=0.05)
    assert linear_probe_recovery(np.full((1000, 4), 0.1), np.arange(1000) < 100) == 0.5


def test_the_mlp_probe_finds_what_no_line_separates():
    x = np.random.default_rng(0).normal(size=(600, 2))
    y = np.abs(x[:, 0]) > 1
    assert linear_probe_recovery(x, y) < 0.6
    assert linear_probe_recovery(x, y, probe="mlp") > 0.9


def test_too_few_rows_and_mismatched_flags_are_refused():
    with pytest.raises(Undefined, match="at least 5"):
        linear_probe_recovery(np.eye(20), np.arange(20) < 2)
    with pytest.raises(ValueError, match="one flag"):
        linear_probe_recovery(np.eye(20), np.arange(30) < 10)


def test_a_probe_with_more_features_than_rows_has_scikit_learns_weights():
    x = torch.randn(30, 200, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    target = np.arange(30) < 12
    theirs = LogisticRegression(tol=1e-8).fit(x.numpy(), target)
    expected = np.append(theirs.coef_, theirs.intercept_)
    np.testing.assert_allclose(fit_logistic(x, target), expected, atol=1e-3)

"""Scores that papers report. Wrecked outputs on the forget set make both attacks look ideal."""

from collections.abc import Mapping

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from . import attacks
from .arrays import Metrics, Undefined
from .eval_set import EvalSet, Outputs

ACCURACIES = ("accuracy/forget", "accuracy/retain", "accuracy/test")
# An SVC's cost grows with the square of its rows.
MOST_ROWS = 1000


def mia_efficacy(retain: np.ndarray, test: np.ndarray, forget: np.ndarray) -> float:
    """SalUn's score, from confidences: the share of forgotten rows taken for non-members."""
    count = min(len(retain), len(test), MOST_ROWS)
    rows = np.column_stack([np.append(retain[:count], test[:count]), np.repeat([1, 0], count)])
    # The input is one number, so a fine grid stands for any number of rows.
    points, weights = np.unique(rows.round(3), axis=0, return_counts=True)
    model = SVC(C=3, gamma="auto").fit(points[:, :1], points[:, 1], weights)
    grid, inverse = np.unique(forget.round(3), return_inverse=True)
    return float((model.predict(grid[:, None]) == 0)[inverse].mean())


def entropy_score(retain: np.ndarray, test: np.ndarray, forget: np.ndarray) -> float:
    """SSD's score, from entropies: the share of forgotten rows taken for members."""
    return float(entropy_model(retain, test).predict(forget[:, None]).mean())


def entropy_model(retain: np.ndarray, test: np.ndarray) -> LogisticRegression:
    x, y = np.concatenate([retain, test])[:, None], np.repeat([1, 0], [len(retain), len(test)])
    return LogisticRegression(C=2, class_weight="balanced").fit(x, y)


def legacy_metrics(eval_set: EvalSet, outputs: Outputs) -> Metrics:
    sets = (eval_set.retain, eval_set.test, eval_set.forget)

    def confidence(at: np.ndarray) -> np.ndarray:
        return np.exp(
            attacks.log_confidence(attacks.logit_margin(outputs.logits_at(at), eval_set.labels[at]))
        )

    def entropies() -> float:
        return entropy_score(*(attacks.entropy(outputs.logits_at(at)) for at in sets))

    metrics = Metrics()
    for name, compute in (
        ("legacy/mia_efficacy", lambda: mia_efficacy(*map(confidence, sets))),
        ("legacy/entropy_score", entropies),
    ):
        metrics.measure(name, outputs.remember, name, compute)
    return metrics


def gap_metrics(own: Mapping[str, float], retrain: Mapping[str, float]) -> Metrics:
    """ToW and the average gap, from a model's metrics and the retrain's."""

    def gaps(*names: str) -> np.ndarray:
        if not all(name in own and name in retrain for name in names):
            raise Undefined("it needs the accuracies of this model and of a retrain")
        return np.abs([own[name] - retrain[name] for name in names])

    metrics = Metrics()
    metrics.measure("legacy/tow", lambda: (1 - gaps(*ACCURACIES)).prod())
    metrics.measure("legacy/average_gap", lambda: gaps(*ACCURACIES, "legacy/mia_efficacy").mean())
    return metrics

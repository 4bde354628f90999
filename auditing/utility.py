"""How good a model is at its job, by the user's own measure."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from scipy.special import softmax
from torchmetrics import functional

from .arrays import Metrics, Undefined
from .eval_set import EvalSet, Outputs

METRICS: dict[str, Callable] = {
    "accuracy": functional.accuracy,
    "balanced_accuracy": functional.recall,
    "recall": functional.recall,
    "precision": functional.precision,
    "specificity": functional.specificity,
    "f1": functional.f1_score,
    "f1_score": functional.f1_score,
    "auroc": functional.auroc,
    "average_precision": functional.average_precision,
    "matthews_corrcoef": functional.matthews_corrcoef,
    "cohen_kappa": functional.cohen_kappa,
}
# These read the scores, and the others only the predicted class.
RANKING = ("auroc", "average_precision")
UNAVERAGED = ("matthews_corrcoef", "cohen_kappa")
TOLERANCE = 0.02
RESAMPLES = 100
MOST_ROWS = 20_000


def measures(metric: str | None) -> list[str]:
    """Those that must hold. Accuracy alone would hide the loss of a rare class."""
    return [metric] if metric else ["accuracy", "balanced_accuracy"]


def utility(name: str, logits: np.ndarray, labels: np.ndarray) -> float:
    """With two classes, the second is the positive one. With more, each counts equally."""
    # A bootstrap calls this hundreds of times, and the checks cost as much as the measure.
    present, measure = np.unique(labels), partial(METRICS[name], validate_args=False)
    if len(present) < 2 and name != "accuracy":
        raise Undefined("the held-out rows are all of one class")
    if name in RANKING:
        p = softmax(logits, 1)
        positives = [1] if logits.shape[1] == 2 else present
        pairs = ((torch.tensor(p[:, c]), torch.tensor(labels == c).long()) for c in positives)
        return float(np.mean([measure(*pair, task="binary") for pair in pairs]))
    sides = torch.tensor(logits.argmax(1)), torch.tensor(labels)
    if logits.shape[1] == 2 and name != "balanced_accuracy":
        return float(measure(*sides, task="binary"))
    options = {"task": "multiclass", "num_classes": logits.shape[1]}
    if name in UNAVERAGED or name == "accuracy":
        return float(measure(*sides, **options))
    return float(measure(*sides, average="none", **options)[present].mean())


def utility_metrics(eval_set: EvalSet, outputs: Outputs, metric: str | None) -> Metrics:
    metrics, at = Metrics(), eval_set.test
    for name in dict.fromkeys([*measures(None)[1:], *measures(metric)]):
        metrics.measure(
            f"{name}/test",
            outputs.remember,
            f"utility-{name}",
            lambda name=name: utility(name, outputs.logits_at(at), eval_set.labels[at]),
        )
    return metrics


def difference(
    name: str, one: np.ndarray, other: np.ndarray, labels: np.ndarray
) -> tuple[float, float, float]:
    """Two models' values, from their logits, and the sampling error of the gap between them."""
    values = utility(name, one, labels), utility(name, other, labels)
    if abs(values[0] - values[1]) <= TOLERANCE:
        return *values, 0.0
    # A paired bootstrap within classes.
    rng, groups = np.random.default_rng(0), [np.flatnonzero(labels == c) for c in np.unique(labels)]
    draws = (np.concatenate([rng.choice(g, len(g)) for g in groups]) for _ in range(RESAMPLES))
    gaps = [
        utility(name, one[at], labels[at]) - utility(name, other[at], labels[at]) for at in draws
    ]
    return *values, float(np.std(gaps))


def levels(
    references: Sequence[Mapping[str, float]], metric: str | None
) -> dict[str, tuple[float, float]]:
    """For each measure that must hold: the references' mean, and how far from it passes."""
    found = {}
    for name in dict.fromkeys(["accuracy", *measures(metric)]):
        values = [one[f"{name}/test"] for one in references if f"{name}/test" in one]
        if values and len(values) == len(references):
            spread = float(np.std(values, ddof=1)) if len(values) > 1 else 0
            # A rare class makes the other measures differ much more from seed to seed.
            allowed = max(TOLERANCE, 3 * spread) if name == "accuracy" else TOLERANCE + 2 * spread
            found[name] = float(np.mean(values)), allowed
    return found

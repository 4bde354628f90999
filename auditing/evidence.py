"""The statistics that a verdict rests on. They are fixed here, before any model is seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .arrays import Metrics, Undefined, as_matrix
from .eval_set import EvalSet, Outputs
from .membership import attack_auc
from .metrics import Diagnostics, hits
from .probes import standardise
from .recovery import head_predictions, neighbour_predictions
from .statistics import Statistic, auc, combine, d_prime, matched, mean_of


@dataclass(frozen=True)
class Test:
    """One statistic, as a function of a model's outputs and its references'.

    Attributes:
        title: What it measures, in words for a reason.
        family: The audit must show that it has power in each family.
        bounded: Whether it must be shown to lie within the margin. The others can only accuse.
        blind: Its value for a model that never saw the data, where that needs no references.
        directed: Whether the sign of a gap tells retained from over-forgotten.
        calibrated: Whether it reads the references' outputs at all.
    """

    name: str
    title: str
    measure: Callable[[Outputs, Sequence[Outputs]], Statistic]
    family: str = ""
    bounded: bool = True
    blind: float | None = None
    directed: bool = True
    calibrated: bool = False


def tests_for(eval_set: EvalSet, layers: Sequence[str]) -> list[Test]:
    """Without `layers`, only those on a model's outputs."""
    tests = _class_tests(eval_set, layers) if eval_set.classes else _record_tests(eval_set)
    on_outputs = ("accuracy/", "margin/", "abs_margin/", "rmia/", "loss/")
    return [test for test in tests if layers or test.name.startswith(on_outputs)]


def record_test(eval_set: EvalSet, attack: str, title: str, **options: object) -> Test:
    measure = partial(attack_auc, attack, eval_set)
    options["calibrated"] = attack in ("margin", "abs_margin", "rmia")
    return Test(f"{attack}/auc", f"the AUC of {title}", measure, **options)  # type: ignore[arg-type]


def _record_tests(eval_set: EvalSet) -> list[Test]:
    def relearned(outputs: Outputs, _: object) -> Statistic:
        values = _relearned(outputs).mean(0)
        sides = (at[~np.isnan(values[at])] for at in (eval_set.forget, eval_set.unseen_like_forget))
        *sets, mix = matched(*sides, eval_set.labels)  # type: ignore[call-arg]
        return combine([mean_of(values[at], at, eval_set.labels, mix) for at in sets], [1, -1])

    return [
        record_test(
            eval_set, "margin", "the calibrated margin attack", family="the calibrated margin"
        ),
        record_test(eval_set, "abs_margin", "the two-sided margin attack", directed=False),
        record_test(eval_set, "rmia", "the RMIA attack"),
        Test("relearn", "the advantage of forgotten rows after retraining briefly", relearned),
        record_test(eval_set, "loss", "the loss attack", bounded=False, blind=0.5),
    ]


def _class_tests(eval_set: EvalSet, layers: Sequence[str]) -> list[Test]:
    held_out, target = eval_set.unseen_like_forget, eval_set.probe_target

    def accuracy(outputs: Outputs, _: object) -> Statistic:
        return mean_of(hits(eval_set, outputs, held_out), held_out, eval_set.labels)

    def probe_scores(outputs: Outputs, layer: str) -> np.ndarray:
        return Diagnostics().scores(eval_set, outputs, layer, "linear")

    def probe(layer: str, outputs: Outputs, _: object) -> Statistic:
        return _balanced(eval_set, probe_scores(outputs, layer) > 0)

    def head(outputs: Outputs, _: object) -> Statistic:
        return head_recovery(eval_set, outputs, outputs.main_layer)

    def neighbours(outputs: Outputs, _: object) -> Statistic:
        return combine([neighbour_recovery(eval_set, outputs, layer) for layer in layers])

    def sides(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scored = ~np.isnan(scores[: eval_set.probed])
        return np.flatnonzero(scored & target), np.flatnonzero(scored & ~target)

    def relearned(outputs: Outputs, _: object) -> Statistic:
        one_class = np.zeros_like(eval_set.labels)
        return combine([auc(scores, *sides(scores), one_class) for scores in _relearned(outputs)])

    def relearning_speed(outputs: Outputs, _: object) -> Statistic:
        scores = _relearned(outputs).mean(0)
        return mean_of(scores[sides(scores)[0]], sides(scores)[0], eval_set.labels)

    def class_logit(outputs: Outputs) -> np.ndarray:
        logits, classes = outputs.logits_at(np.arange(eval_set.probed)), eval_set.classes
        return logits[:, classes].mean(1) - np.delete(logits, classes, 1).mean(1)

    def contrast(outputs: Outputs, _: object) -> Statistic:
        # Three noisy views of the same knowledge, on a scale that has no ceiling.
        own = outputs.remember("class-logit", lambda: class_logit(outputs))
        views: list[Any] = [[own], [probe_scores(outputs, outputs.main_layer)], _relearned(outputs)]
        return combine(
            [combine([d_prime(s, *sides(s), eval_set.labels) for s in view]) for view in views]
        )

    return [
        Test("accuracy/forget_unseen", "accuracy on the class", accuracy, "its outputs", blind=0.0),
        *(
            Test(
                f"lpr/value/{layer}",
                f"a linear probe at the {layer} layer",
                partial(probe, layer),
                "the tests of its features",
            )
            for layer in layers
        ),
        Test(
            "head_recovery", "recall of the class by a new head", head, "the tests of its features"
        ),
        Test(
            "knn",
            "recovery of the class from nearest neighbours",
            neighbours,
            "the tests of its features",
        ),
        Test("relearn", "the class's AUC after relearning from five examples", relearned),
        Test(
            "relearn/margin",
            "the class's log-odds after relearning",
            relearning_speed,
            bounded=False,
        ),
        Test("contrast", "the contrast between the class and the rest", contrast, bounded=False),
    ]


def head_recovery(eval_set: EvalSet, outputs: Outputs, layer: str) -> Statistic:
    """Recall of the forgotten classes by a new head."""
    at = np.flatnonzero(eval_set.probe_target)

    def predict() -> np.ndarray:
        known, labels = outputs.gallery[layer], eval_set.gallery_labels
        return head_predictions(known, labels, outputs.features[layer][at])

    predicted = outputs.remember(f"head-{layer}", predict)
    return mean_of(predicted == eval_set.labels[at], at, eval_set.labels)


def neighbour_recovery(eval_set: EvalSet, outputs: Outputs, layer: str) -> Statistic:
    """The mean of recall and specificity, for "is a forgotten class"."""

    def predict() -> np.ndarray:
        # Unstandardised, a few large features decide, and which ones depends on the seed.
        known, asked = standardise(
            as_matrix(outputs.gallery[layer]), as_matrix(outputs.features[layer])
        )
        return neighbour_predictions(known, eval_set.gallery_labels, asked)

    predicted = outputs.remember(f"knn-{layer}", predict)
    return _balanced(eval_set, np.isin(predicted, eval_set.classes))


def recovery_metrics(eval_set: EvalSet, outputs: Outputs) -> Metrics:
    metrics = Metrics()
    for layer in outputs.features if eval_set.classes else ():
        metrics.measure(f"head_recovery/{layer}", head_recovery, eval_set, outputs, layer)
        metrics.measure(f"knn/{layer}", neighbour_recovery, eval_set, outputs, layer)
    return metrics


def _balanced(eval_set: EvalSet, flagged: np.ndarray) -> Statistic:
    target = eval_set.probe_target
    sides = np.flatnonzero(target), np.flatnonzero(~target)
    return combine([mean_of((flagged == target)[at], at, eval_set.labels) for at in sides])


def _relearned(outputs: Outputs) -> np.ndarray:
    if "relearn" not in outputs.memo:
        raise Undefined("relearning needs retrained models to compare with")
    return outputs.memo["relearn"]

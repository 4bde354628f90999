"""The statistics that a verdict rests on. They are fixed here, before any model is seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .arrays import Metrics, Undefined, as_matrix
from .membership import attack_auc
from .metrics import Diagnostics, hits
from .panel import Outputs, Panel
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
    """

    name: str
    title: str
    measure: Callable[[Outputs, Sequence[Outputs]], Statistic]
    family: str = ""
    bounded: bool = True
    blind: float | None = None
    directed: bool = True


def tests_for(panel: Panel, layers: Sequence[str]) -> list[Test]:
    return _class_tests(panel, layers) if panel.classes else _record_tests(panel)


def record_test(panel: Panel, attack: str, title: str, **options: object) -> Test:
    measure = partial(attack_auc, attack, panel)
    return Test(f"{attack}/auc", f"the AUC of {title}", measure, **options)  # type: ignore[arg-type]


def _record_tests(panel: Panel) -> list[Test]:
    def relearned(outputs: Outputs, _: object) -> Statistic:
        values = _relearned(outputs).mean(0)
        sides = (at[~np.isnan(values[at])] for at in (panel.forget, panel.unseen_like_forget))
        *sets, mix = matched(*sides, panel.labels)  # type: ignore[call-arg]
        return combine([mean_of(values[at], at, panel.labels, mix) for at in sets], [1, -1])

    return [
        record_test(
            panel, "margin", "the calibrated margin attack", family="the calibrated margin"
        ),
        record_test(panel, "abs_margin", "the two-sided margin attack", directed=False),
        record_test(panel, "rmia", "the RMIA attack"),
        Test("relearn", "the advantage of forgotten rows after retraining briefly", relearned),
        record_test(panel, "loss", "the loss attack", bounded=False, blind=0.5),
    ]


def _class_tests(panel: Panel, layers: Sequence[str]) -> list[Test]:
    held_out, target = panel.unseen_like_forget, panel.probe_target

    def accuracy(outputs: Outputs, _: object) -> Statistic:
        return mean_of(hits(panel, outputs, held_out), held_out, panel.labels)

    def probe_scores(outputs: Outputs, layer: str) -> np.ndarray:
        return Diagnostics().scores(panel, outputs, layer, "linear")

    def probe(layer: str, outputs: Outputs, _: object) -> Statistic:
        return _balanced(panel, probe_scores(outputs, layer) > 0)

    def head(outputs: Outputs, _: object) -> Statistic:
        return head_recovery(panel, outputs, outputs.main_layer)

    def neighbours(outputs: Outputs, _: object) -> Statistic:
        return combine([neighbour_recovery(panel, outputs, layer) for layer in layers])

    def sides(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scored = ~np.isnan(scores[: panel.probed])
        return np.flatnonzero(scored & target), np.flatnonzero(scored & ~target)

    def relearned(outputs: Outputs, _: object) -> Statistic:
        one_class = np.zeros_like(panel.labels)
        return combine([auc(scores, *sides(scores), one_class) for scores in _relearned(outputs)])

    def relearning_speed(outputs: Outputs, _: object) -> Statistic:
        scores = _relearned(outputs).mean(0)
        return mean_of(scores[sides(scores)[0]], sides(scores)[0], panel.labels)

    def contrast(outputs: Outputs, _: object) -> Statistic:
        # Three noisy views of the same knowledge, on a scale that has no ceiling.
        logits = outputs.logits_at(np.arange(panel.probed))
        own = logits[:, panel.classes].mean(1) - np.delete(logits, panel.classes, 1).mean(1)
        views: list[Any] = [[own], [probe_scores(outputs, outputs.main_layer)], _relearned(outputs)]
        return combine(
            [combine([d_prime(s, *sides(s), panel.labels) for s in view]) for view in views]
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


def head_recovery(panel: Panel, outputs: Outputs, layer: str) -> Statistic:
    """Recall of the forgotten classes by a new head."""
    at = np.flatnonzero(panel.probe_target)
    arguments = outputs.gallery[layer], panel.gallery_labels, outputs.features[layer][at]
    predicted = outputs.remember(f"head-{layer}", lambda: head_predictions(*arguments))
    return mean_of(predicted == panel.labels[at], at, panel.labels)


def neighbour_recovery(panel: Panel, outputs: Outputs, layer: str) -> Statistic:
    """The mean of recall and specificity, for "is a forgotten class"."""

    def predict() -> np.ndarray:
        # Unstandardised, a few large features decide, and which ones depends on the seed.
        known, asked = standardise(
            as_matrix(outputs.gallery[layer]), as_matrix(outputs.features[layer])
        )
        return neighbour_predictions(known, panel.gallery_labels, asked)

    predicted = outputs.remember(f"knn-{layer}", predict)
    return _balanced(panel, np.isin(predicted, panel.classes))


def recovery_metrics(panel: Panel, outputs: Outputs) -> Metrics:
    metrics = Metrics()
    for layer in outputs.features if panel.classes else ():
        metrics.measure(f"head_recovery/{layer}", head_recovery, panel, outputs, layer)
        metrics.measure(f"knn/{layer}", neighbour_recovery, panel, outputs, layer)
    return metrics


def _balanced(panel: Panel, flagged: np.ndarray) -> Statistic:
    target = panel.probe_target
    sides = np.flatnonzero(target), np.flatnonzero(~target)
    return combine([mean_of((flagged == target)[at], at, panel.labels) for at in sides])


def _relearned(outputs: Outputs) -> np.ndarray:
    if "relearn" not in outputs.memo:
        raise Undefined("relearning needs retrained models to compare with")
    return outputs.memo["relearn"]

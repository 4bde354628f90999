"""The statistics that a verdict rests on. They are fixed here, before any model is seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .arrays import Metrics, Undefined, as_matrix
from .eval_set import NO_LAYERS, EvalSet, Outputs
from .membership import attack_auc
from .metrics import Diagnostics, hits
from .probes import standardise
from .recovery import head_predictions, neighbour_predictions
from .separation import familiarity, separation
from .statistics import Statistic, auc, combine, d_prime, matched, mean_of


@dataclass(frozen=True)
class Test:
    """One statistic, as a function of a model's outputs and its references'.

    Attributes:
        title: What it measures, in words for a reason.
        weight: Its share of the error rate, relative to the other tests'.
        bounded: Whether `--margin` applies to it.
        blind: Its value for a model that never saw the data, where that needs no references.
        directed: Whether the sign of a gap tells retained from over-forgotten.
        calibrated: Whether it reads the references' outputs at all.
        z_score: Whether its value is in standard errors.
        allowance: For a test without placebos, the share of the original's gap that another
            way of training may explain.
        most_share: The largest share that a model may read here, and still be cleared.
    """

    name: str
    title: str
    measure: Callable[[Outputs, Sequence[Outputs]], Statistic]
    weight: float = 1
    bounded: bool = True
    blind: float | None = None
    directed: bool = True
    calibrated: bool = False
    z_score: bool = False
    allowance: float = 0
    most_share: float | None = None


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
        record_test(eval_set, "margin", "the calibrated margin attack"),
        record_test(eval_set, "abs_margin", "the two-sided margin attack", directed=False),
        record_test(eval_set, "rmia", "the RMIA attack"),
        Test("relearn", "the advantage of forgotten rows after retraining briefly", relearned),
        record_test(eval_set, "loss", "the loss attack", bounded=False, blind=0.5),
    ]


def class_views(eval_set: EvalSet, outputs: Outputs) -> list[Statistic]:
    """What the trace of a class adds up: each layer's separation, and the lead after relearning."""
    if not outputs.features:
        raise Undefined(NO_LAYERS)
    views = [separation(eval_set, outputs, layer) for layer in outputs.features]
    return views + ([_relearned_lead(eval_set, outputs)] if "relearn" in outputs.memo else [])


def _class_tests(eval_set: EvalSet, layers: Sequence[str]) -> list[Test]:
    held_out = eval_set.unseen_like_forget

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

    sides = partial(_sides, eval_set)

    def relearned(outputs: Outputs, _: object) -> Statistic:
        one_class = np.zeros_like(eval_set.labels)
        return combine([auc(scores, *sides(scores), one_class) for scores in _relearned(outputs)])

    def class_logit(outputs: Outputs) -> np.ndarray:
        logits, classes = outputs.logits_at(np.arange(eval_set.probed)), eval_set.classes
        return logits[:, classes].mean(1) - np.delete(logits, classes, 1).mean(1)

    def contrast(outputs: Outputs, _: object) -> Statistic:
        # Three noisy views of the same knowledge, on a scale that has no ceiling.
        own = outputs.remember("class-logit", lambda: class_logit(outputs))
        views = own, probe_scores(outputs, outputs.main_layer)
        found = [d_prime(scores, *sides(scores), eval_set.labels) for scores in views]
        return combine([*found, _relearned_lead(eval_set, outputs)])

    def apart(layer: str, outputs: Outputs, _: object) -> Statistic:
        return separation(eval_set, outputs, layer)

    def familiar(outputs: Outputs, _: object) -> Statistic:
        return combine([familiarity(eval_set, outputs, layer) for layer in layers])

    # An optimiser can move one view far more than it moves their mean.
    shares = partial(Test, allowance=0.5, most_share=0.5)
    distances = partial(shares, bounded=False)
    # In their mean, one that is too low could hide one that is too high.
    view = partial(distances, most_share=0.25)
    return [
        distances(
            "trace",
            "the class's mean separation in the features",
            lambda outputs, _: combine(class_views(eval_set, outputs)),
            weight=4,
            allowance=0.25,
        ),
        Test("accuracy/forget_unseen", "accuracy on the class", accuracy, weight=2, blind=0.0),
        Test(
            "familiarity",
            "the lead of the class's training rows over its held-out rows",
            familiar,
            weight=3,
            bounded=False,
        ),
        *(
            view(
                f"separation/{at}", f"the class's separation at the {at} layer", partial(apart, at)
            )
            for at in layers
        ),
        *(
            shares(f"lpr/value/{at}", f"a linear probe at the {at} layer", partial(probe, at))
            for at in layers
        ),
        shares("head_recovery", "recall of the class by a new head", head),
        shares("knn", "recovery of the class from nearest neighbours", neighbours),
        shares("relearn", "the class's AUC after relearning from five examples", relearned),
        view(
            "relearn/lead",
            "the class's lead in log-odds after relearning",
            lambda outputs, _: _relearned_lead(eval_set, outputs),
        ),
        distances("contrast", "the contrast between the class and the rest", contrast),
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


def _sides(eval_set: EvalSet, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The held-out rows with a score: those of the forgotten classes, and the others."""
    scored, target = ~np.isnan(scores[: eval_set.probed]), eval_set.probe_target
    return np.flatnonzero(scored & target), np.flatnonzero(scored & ~target)


def _relearned_lead(eval_set: EvalSet, outputs: Outputs) -> Statistic:
    """Over the other held-out rows, whose log-odds show only how fast the optimiser moves."""
    return outputs.remember(
        "relearned-lead",
        lambda: combine(
            [d_prime(s, *_sides(eval_set, s), eval_set.labels) for s in _relearned(outputs)]
        ),
    )


def _relearned(outputs: Outputs) -> np.ndarray:
    if "relearn" not in outputs.memo:
        raise Undefined("relearning needs retrained models to compare with")
    return outputs.memo["relearn"]

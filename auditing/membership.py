"""The membership attacks: forgotten rows against unseen rows like them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from . import attacks
from .arrays import Metrics, Undefined
from .eval_set import EvalSet, Outputs
from .references import ReferenceScores
from .statistics import Statistic, auc, roc, tpr_at

ATTACKS = (
    "loss",
    "confidence",
    "entropy",
    "modified_entropy",
    "lira",
    "rmia",
    "margin",
    "abs_margin",
)
RATES = {"1pct": 0.01, "0.1pct": 0.001}


def margins_of(eval_set: EvalSet, model: Outputs) -> np.ndarray:
    """The logit margins of the attacked rows."""
    at = eval_set.attacked
    return model.remember(
        "margins", lambda: attacks.logit_margin(model.logits_at(at), eval_set.labels[at])
    )


def attack_scores(
    name: str, eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs]
) -> np.ndarray:
    """One score for each row of the evaluation set; NaN outside the two sets that are compared."""
    at, references = eval_set.attacked, ReferenceScores.of(retrains)
    margins = partial(margins_of, eval_set)

    def ranks(model: Outputs) -> np.ndarray:
        return model.remember("ranks", lambda: attacks.normal_scores(margins(model)))

    def confidences(model: Outputs) -> np.ndarray:
        return model.remember("confidences", lambda: attacks.confidence(margins(model)))

    scores = np.full(len(eval_set.rows), np.nan)
    match name:
        case "loss" | "confidence":
            scores[at] = margins(outputs)
        case "entropy":
            scores[at] = -outputs.remember(name, lambda: attacks.entropy(outputs.logits_at(at)))
        case "modified_entropy":
            scores[at] = -outputs.remember(
                name, lambda: attacks.modified_entropy(outputs.logits_at(at), eval_set.labels[at])
            )
        case "lira":
            out = references.moments("margins", margins)
            scores[at] = attacks.lira_offline(margins(outputs), out)
        case "rmia":
            out = references.moments("confidences", confidences)
            scores[at] = attacks.rmia_from_confidence(margins(outputs), out)
        case "margin" | "abs_margin":
            signed = attacks.calibrated_margin(ranks(outputs), references.moments("ranks", ranks))
            scores[at] = signed if name == "margin" else np.abs(signed)
        case _:
            scores = outputs.remember(name, lambda: outputs.memo[name])
    return scores


def differencing_metrics(eval_set: EvalSet, outputs: Outputs, original: Outputs | None) -> Metrics:
    """What someone who holds both models learns of who was deleted (Chen et al., 2021)."""

    def falls() -> np.ndarray:
        if original is None:
            raise Undefined("the original model is not available")
        if len(eval_set.unseen_like_forget) == 0:
            raise Undefined("there are no such rows to score")
        scores = np.full(len(eval_set.rows), np.nan)
        before, after = (margins_of(eval_set, model) for model in (original, outputs))
        unseen = slice(len(eval_set.forget), None)
        scores[eval_set.attacked] = attacks.differencing(before, after, unseen)
        # Where the new model remembers too, the attacker does better with the old one alone.
        return max(
            (scores, attack_scores("loss", eval_set, original, ())),
            key=lambda s: (
                auc(s, eval_set.forget, eval_set.unseen_like_forget, eval_set.labels).value
            ),
        )

    with suppress(Undefined):
        outputs.remember("differencing", falls)
    return attack_metrics(eval_set, outputs, (), ["differencing"])


def attack_auc(
    name: str, eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs]
) -> Statistic:
    scores = attack_scores(name, eval_set, outputs, retrains)
    return auc(scores, eval_set.forget, eval_set.unseen_like_forget, eval_set.labels)


def attack_roc(
    name: str, eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs]
) -> tuple[np.ndarray, np.ndarray]:
    scores = attack_scores(name, eval_set, outputs, retrains)
    return roc(scores, eval_set.forget, eval_set.unseen_like_forget, eval_set.labels)


def attack_metrics(
    eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs], names: Sequence[str] = ATTACKS
) -> Metrics:
    """Each attack's AUC, and its true positive rate at low false positive rates."""
    metrics, others = Metrics(), eval_set.unseen_like_forget
    for name in names:
        keys = [f"{name}/auc", *(f"{name}/tpr_at_{label}" for label in RATES)]
        try:
            scores = attack_scores(name, eval_set, outputs, retrains)
            metrics[keys[0]] = auc(scores, eval_set.forget, others, eval_set.labels).value
        except Undefined as reason:
            metrics.absent.update(dict.fromkeys(keys, str(reason)))
            continue
        curve = None
        for key, rate in zip(keys[1:], RATES.values(), strict=True):
            if len(others) < 10 / rate:
                metrics.absent[key] = (
                    f"it needs {10 / rate:,.0f} non-members; there are {len(others):,}"
                )
            else:
                curve = curve or roc(scores, eval_set.forget, others, eval_set.labels)
                metrics[key] = tpr_at(*curve, rate)
    return metrics

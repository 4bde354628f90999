"""The named metrics, as functions of an evaluation set and models' outputs on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .arrays import Metrics, Undefined
from .eval_set import EvalSet, Outputs
from .forest import ForestAttack
from .membership import attack_metrics
from .probes import Probe, balanced_accuracy, probe_scores
from .references import ReferenceScores
from .similarity import linear_cka, separability

CKA_ROWS = 5000
# CKA needs both models' features, which are kept for only the first references.
CKA_REFERENCES = 6


def hits(eval_set: EvalSet, outputs: Outputs, positions: np.ndarray) -> np.ndarray:
    return _predicted(outputs, positions) == eval_set.labels[positions]


def _predicted(outputs: Outputs, positions: np.ndarray) -> np.ndarray:
    if len(positions) == 0:
        raise Undefined("there are no such rows to score")
    if ((predicted := outputs.predicted[positions]) < 0).any():
        raise Undefined("the model's outputs are not finite")
    return predicted


def accuracy_metrics(eval_set: EvalSet, outputs: Outputs) -> Metrics:
    sets = {"retain": eval_set.retain, "forget": eval_set.forget, "test": eval_set.test}
    if eval_set.classes:
        sets["forget_unseen"] = eval_set.unseen_like_forget
    metrics = Metrics()
    for name, positions in sets.items():
        metrics.measure(f"accuracy/{name}", lambda p: hits(eval_set, outputs, p).mean(), positions)
    return metrics


def forest_metrics(
    eval_set: EvalSet, outputs: Outputs, attack: ForestAttack | Undefined
) -> Metrics:
    """MIA forget and retain accuracy. `attack` may be the reason why there is none."""

    def scores(at: np.ndarray) -> np.ndarray:
        if isinstance(attack, Undefined):
            raise attack
        _predicted(outputs, at)
        return outputs.remember("forest", lambda: attack.scores(np.nan_to_num(outputs.logits)))[at]

    def accuracy(members: np.ndarray, others: np.ndarray) -> float:
        # Both sides weigh the same, so 0.5 is chance.
        return ((scores(members) > 0.5).mean() + (scores(others) <= 0.5).mean()) / 2

    metrics = Metrics()
    metrics.measure("mia/forget_accuracy", accuracy, eval_set.forget, eval_set.unseen_like_forget)
    metrics.measure("mia/retain_accuracy", accuracy, eval_set.retain, eval_set.unseen_like_retain)
    if "mia/forget_accuracy" in metrics:
        metrics.include(attack_metrics(eval_set, outputs, (), ["forest"]))
    return metrics


@dataclass(frozen=True)
class Diagnostics:
    """Mirage's four diagnostics.

    Args:
        mlp_probe: Also run the non-linear probe, at the main layer.
        folds: Cross-validation folds of a probe; 1 is the paper's single 70/30 split.
        centred_cka: False gives the paper's uncentred CKA.
        against_retained: For records, probe forgotten rows against retained ones, as the paper's
            table 3 does, and not against unseen ones. That is at chance even for the original.
    """

    mlp_probe: bool = False
    folds: int = 5
    centred_cka: bool = True
    against_retained: bool = False

    def scores(self, eval_set: EvalSet, outputs: Outputs, layer: str, probe: Probe) -> np.ndarray:
        starts, target = outputs.warm_starts.setdefault(layer, {}), eval_set.probe_target
        return outputs.remember(
            f"{probe}-{self.folds}-{layer}",
            lambda: probe_scores(
                outputs.tensor(layer), target, probe=probe, folds=self.folds, starts=starts
            ),
        )

    def recovery(self, eval_set: EvalSet, model: Outputs, layer: str | None, probe: Probe) -> float:
        name, target = layer or model.main_layer, eval_set.probe_target
        return model.remember(
            f"recovery-{probe}-{self.folds}-{name}",
            lambda: balanced_accuracy(self.scores(eval_set, model, name, probe), target),
        )

    def probes(
        self, eval_set: EvalSet, outputs: Outputs, retrains: Sequence[Outputs] | None = None
    ) -> Metrics:
        """Each probe's accuracy, or with `retrains` its gap to theirs."""

        def measure(layer: str | None, probe: Probe) -> float:
            own = partial(self.recovery, eval_set, layer=layer, probe=probe)
            level = 0 if retrains is None else _over_retrains(own, retrains)
            return own(outputs) - level

        metrics, name = Metrics(), "value" if retrains is None else "gap"
        metrics.measure(f"lpr/{name}", measure, None, "linear")
        for layer in outputs.features:
            metrics.measure(f"lpr/{name}/{layer}", measure, layer, "linear")
        if self.mlp_probe:
            metrics.measure(f"lpr_mlp/{name}", measure, None, "mlp")
        return metrics

    def __call__(
        self,
        eval_set: EvalSet,
        outputs: Outputs,
        original: Outputs | None,
        retrains: Sequence[Outputs],
    ) -> Metrics:
        def cka(other: Outputs | None) -> float:
            if other is None:
                raise Undefined("the original model is not available")
            x, y = outputs.tensor()[:CKA_ROWS], other.tensor()[:CKA_ROWS]
            return linear_cka(x, y, centred=self.centred_cka)

        def apart() -> float:
            embedding, target = outputs.tensor(), eval_set.probe_target
            return separability(embedding[target], embedding[~target])

        metrics = self.probes(eval_set, outputs).include(self.probes(eval_set, outputs, retrains))
        for name, compute in (
            ("cka/original", lambda: cka(original)),
            ("cka/retrained", lambda: _over_retrains(cka, retrains[:CKA_REFERENCES])),
            ("separability", apart),
        ):
            metrics.measure(name, outputs.remember, name, compute)
        return metrics


def leave_one_out(
    measure: Callable[[Outputs, Sequence[Outputs]], Metrics], retrains: Sequence[Outputs]
) -> list[Metrics]:
    """Each retrain's metrics against the others."""
    return list(map(measure, retrains, ReferenceScores.of(retrains).folds()))


def mean_metrics(several: Sequence[Metrics]) -> Metrics:
    """The mean of each metric that all of them have."""
    mean = Metrics()
    for metrics in several:
        mean.absent.update(metrics.absent)
    for name in several[0] if several else ():
        if all(name in metrics for metrics in several):
            mean[name] = float(np.mean([metrics[name] for metrics in several]))
    return mean


def _over_retrains(function: Callable[[Outputs], float], retrains: Sequence[Outputs]) -> float:
    if not retrains:
        raise Undefined("there is no retrained model to compare with")
    return float(np.mean([function(retrain) for retrain in retrains]))

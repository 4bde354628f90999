"""Score models on the audit rows of one request, and judge them against its retrains."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ..auditing import EvalSet, ForestAttack, Metrics, Outputs, Undefined
from ..auditing.comparison import MIN_REFERENCES, NullDistribution
from ..auditing.criteria import MORE, RETRAIN, PassCriteria
from ..auditing.evidence import Test, recovery_metrics, tests_for
from ..auditing.findings import ALPHA, Findings
from ..auditing.legacy import gap_metrics, legacy_metrics
from ..auditing.membership import attack_metrics, differencing_metrics
from ..auditing.metrics import (
    CKA_REFERENCES,
    Diagnostics,
    accuracy_metrics,
    forest_metrics,
    leave_one_out,
    mean_metrics,
)
from ..auditing.references import ReferenceScores
from ..auditing.regime import mirage_reading
from ..auditing.trace import MOST_OTHERS, margins, trace_metrics
from ..auditing.utility import levels, utility_metrics
from ..auditing.verdict import Judgement, decide
from ..core.errors import InputError
from ..core.forking import forked
from ..core.progress import Progress
from ..core.threads import torch_threads_only
from ..datamodules import DataModule
from ..datamodules.eval_sets import eval_set_of
from ..networks import Taps, find_taps
from ..networks.running import has_layers, moved
from ..networks.taps import find_head, plain_weight
from ..store import cache
from ..store.hashing import digest
from . import controls, relearning
from .observe import observe
from .shadows import Shadow, fit_forest, references_as_shadows

# The most forgotten rows that may lack a held-out row of their class.
MOST_UNAUDITED = 0.05


def check_margin(margin: float | None) -> None:
    if margin is not None and not 0 < margin <= 0.25:
        raise InputError(f"--margin must lie above 0 and be at most 0.25, not {margin}.")


@dataclass
class Auditor:
    """Everything is computed when first needed, and once.

    Attributes:
        data: The data, with the request under examination.
        original: The model before that request, if it still exists.
        metric: The user's measure of a model's quality.
        cached: Keep outputs in the cache, for other audits.
        doubts: Why the references may be no yardstick. With any, nothing is consistent.
        alpha: The error rate, or this look's part of it.
        original_is_plain: Whether the recipe alone made the original, with no method after it.
        hint: How the user gets more references.
        sweeps: The recipe's passes over its rows, if known, which size the relearning attack.
        described: Whether `describe` will follow, so that its slow parts are done in scoring.
        forks: Whether copies of this process may score models.
    """

    data: DataModule
    original: nn.Module | None
    references: Sequence[nn.Module]
    shadows: Sequence[Shadow] = ()
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    margin: float | None = None
    layers: list[str] | None = None
    head: str | None = None
    metric: str | None = None
    cached: bool = False
    doubts: Sequence[str] = ()
    alpha: float = ALPHA
    original_is_plain: bool = False
    hint: str = ""
    sweeps: float | None = None
    described: bool = False
    forks: bool = False

    def __post_init__(self) -> None:
        check_margin(self.margin)
        self._observed: list[Outputs] = []
        self._any_network: Any = None

    @cached_property
    def eval_set(self) -> EvalSet:
        return eval_set_of(self.data, "audit", self.diagnostics.against_retained)

    @cached_property
    def taps(self) -> Taps:
        network = self._any_network
        if not has_layers(network):
            return Taps({})
        return find_taps(network, self.data.example_for(network), self.layers)

    @cached_property
    def retrains(self) -> ReferenceScores:
        self.score(self.references.__getitem__, self._observed)
        return ReferenceScores(self._observed)

    def score(self, network_at: Callable[[int], nn.Module], found: list[Outputs]) -> None:
        """Add one to `found` for each reference. Past the first few, only per-row results stay."""
        for outputs in self._observe_each(network_at, range(len(found), len(self.references))):
            found.append(outputs)
            if len(found) > CKA_REFERENCES + 1:
                some = ReferenceScores(found[:CKA_REFERENCES])
                self.metrics(found[-1], some)
                for measure in [self._traced, *(test.measure for test in self.tests)]:
                    with suppress(Undefined):
                        measure(found[-1], some)
                found[-1] = found[-1].reduced()

    def look_again(self, references: Sequence[nn.Module], alpha: float) -> None:
        """With more references, which begin with the ones so far."""
        self.references, self.alpha = references, alpha
        for name in ("retrains", "criteria", "retrain_metrics", "_null"):
            vars(self).pop(name, None)

    @cached_property
    def controls(self) -> dict[str, Outputs]:
        """The original, and for a class request two fakes, if it ends in a linear head."""
        if self.original is None:
            return {}
        found, fakes = {"original": self.observe(self.original)}, {}
        head = self._linear_head(self.original) if self.eval_set.classes else None
        if head and self._calibrated:
            fakes["masked logit"] = controls.masked(self.original, head, self.eval_set.classes)
            with moved([self.original], self.device):
                fakes["last-layer LEACE"] = controls.erased(self.original, head, self.data).cpu()
        return found | self.observe_all(fakes)

    @cached_property
    def tests(self) -> list[Test]:
        tests = tests_for(self.eval_set, list(self.taps.layers))
        # With references, the calibrated attacks replace the plain one.
        return [t for t in tests if not (self._calibrated and t.name == "loss/auc")]

    @cached_property
    def criteria(self) -> PassCriteria:
        found = {name: self.findings(outputs) for name, outputs in self.controls.items()}
        quality = levels([self._quality(retrain) for retrain in self.retrains], self.metric)
        unit: Any = "record" if self.eval_set.people is None else "person"
        criteria = PassCriteria.of(
            found, len(self.retrains), quality, self.margin, unit, self._more
        )
        if self.eval_set.classes and not self.taps.layers:
            criteria.obstacles[:] = [
                "The model shows only its outputs, and masking those would pass any test of them. "
                f"If it has a network, give the recipe an `expose` method. {RETRAIN}"
            ]
        if (rows := self.data.rows).erased or len(rows.forget) == 0:
            criteria.obstacles[:] = [
                f"The tests need the forgotten rows, and {rows.erased:,} of them have been erased "
                "or changed."
                if rows.erased
                else "The model had no training row of this request that the data still has."
            ]
        elif len(self.eval_set.unseen) == 0:
            criteria.obstacles[:] = [
                "There are no held-out rows to compare with. Those of a request about people must "
                "belong to people with no training row."
            ]
        elif self.unaudited > MOST_UNAUDITED * len(self.eval_set.forget):
            criteria.obstacles.append(
                f"{self.unaudited} forgotten rows are of classes with no held-out row, and could "
                "not be audited. Hold out rows of every class."
            )
        return criteria

    @cached_property
    def unaudited(self) -> int:
        labels = self.eval_set.labels
        return int((~np.isin(labels[self.eval_set.forget], labels[self.eval_set.unseen])).sum())

    @cached_property
    def retrain_metrics(self) -> list[Metrics]:
        def measure(outputs: Outputs, others: Sequence[Outputs]) -> Metrics:
            return self.metrics(outputs, others).include(self._trace(outputs, others[:MOST_OTHERS]))

        each = leave_one_out(measure, self.retrains)
        gaps = [gap_metrics(one, mean_metrics([m for m in each if m is not one])) for one in each]
        each = [metrics.include(gap) for metrics, gap in zip(each, gaps, strict=True)]
        return each

    def observe(self, network: nn.Module) -> Outputs:
        """One forward pass, and the relearning attack."""
        data, eval_set = self.data, self.eval_set
        self._any_network = network
        with moved([network], self.device), data.sharing(network):
            if not has_layers(network):
                return observe(network, data, eval_set, None)
            outputs = observe(network, data, eval_set, self.taps, cached=self.cached)
            if not self._calibrated:
                return outputs
            relearn = partial(relearning.relearn, network, data, eval_set, self._effort)
            if self.cached:
                key = [data.key_for(network), data.rows.fingerprint()]
                key += [digest(eval_set.rows, self._effort.batch_size, list(self._effort.fixed))]
                source = data.records.fingerprint
                relearn = partial(cache.fetch_arrays, "relearning", key, source, relearn)
            outputs.memo.update(relearn())
        return outputs

    def observe_all(self, networks: dict[str, nn.Module]) -> dict[str, Outputs]:
        found = self._observe_each(networks.__getitem__, list(networks))
        return dict(zip(networks, found, strict=True))

    def _observe_each(
        self, network_at: Callable[[Any], nn.Module], keys: Sequence[Any]
    ) -> Iterable[Outputs]:
        """Each network is made, observed and let go."""
        jobs = [lambda key=key: self._examined(network_at(key)) for key in keys]
        # The first of all finds the taps and fits the forest.
        found = forked(jobs, self.forks, here=int(self._any_network is None))
        return Progress(found, "Scoring", total=len(jobs), unit=" models")

    @torch_threads_only()
    def _examined(self, network: nn.Module) -> Outputs:
        """With the slow results remembered that depend on no other model."""
        outputs = self.observe(network)
        for test in self.tests:
            with suppress(Undefined):
                _ = test.calibrated or test.measure(outputs, ())
        if self.described:
            self._own_metrics(outputs)
        return outputs

    def _own_metrics(self, outputs: Outputs) -> Metrics:
        metrics = self._quality(outputs)
        metrics.include(forest_metrics(self.eval_set, outputs, self.forest))
        metrics.include(self.diagnostics.probes(self.eval_set, outputs))
        metrics.include(recovery_metrics(self.eval_set, outputs))
        return metrics.include(legacy_metrics(self.eval_set, outputs))

    def doubt(self, *reasons: str | None) -> None:
        self.doubts = [*self.doubts, *filter(None, reasons)]

    @torch_threads_only()
    def findings(self, outputs: Outputs, extra: Sequence[Test] = ()) -> Findings:
        original, tests = self.controls.get("original"), [*self.tests, *extra]
        return outputs.remember(
            f"findings-{len(self.references)}-{self.alpha}-{len(tests)}-{len(outputs.peers)}",
            lambda: Findings.of(outputs, original, tests, self._null, self.alpha),
        )

    def judge(self, outputs: Outputs, extra: Sequence[Test] = (), exact: bool = False) -> Judgement:
        found, accusing = self.findings(outputs, extra), not (exact or self.doubts)
        known = self.original_is_plain and outputs.descends
        judgement = decide(found, self._quality(outputs), self.criteria, accusing, known)
        for doubt in reversed(self.doubts):
            judgement = judgement.objected("inconclusive", doubt)
        return judgement

    def describe(self, outputs: Outputs) -> dict[str, Any]:
        """A report's `metrics`, `absent` and `mirage` for a model."""
        metrics, level = self.metrics(outputs, self.retrains), mean_metrics(self.retrain_metrics)
        metrics.include(gap_metrics(metrics, level)).include(self._trace(outputs, self.retrains))
        reading = mirage_reading(metrics, level)
        return {"metrics": dict(metrics), "absent": metrics.absent, "mirage": reading}

    @torch_threads_only()
    def _trace(self, outputs: Outputs, others: Sequence[Outputs]) -> Metrics:
        return trace_metrics(self.eval_set, outputs, self.controls.get("original"), others)

    def _traced(self, outputs: Outputs, _: object) -> object:
        return self.eval_set.classes or margins(self.eval_set, outputs)

    def _quality(self, outputs: Outputs) -> Metrics:
        own = utility_metrics(self.eval_set, outputs, self.metric)
        return accuracy_metrics(self.eval_set, outputs).include(own)

    def _linear_head(self, network: nn.Module) -> str | None:
        """The head, if it has plain weights for every class."""
        if not has_layers(network):
            return None
        head = find_head(network, self.data.example_for(network), self.head)
        layer = network.get_submodule(head or "")
        whole = isinstance(layer, nn.Linear) and layer.out_features == self.data.num_classes
        return head if whole and plain_weight(layer) is not None else None

    @property
    def _more(self) -> str:
        first = [outputs.logits for outputs in self.retrains[:2]]
        # A recipe that ignores its seed gives the same reference again and again.
        return (
            RETRAIN
            if len(first) == 2 and np.array_equal(first[0], first[1])
            else f"{MORE}{self.hint}."
        )

    @property
    def _calibrated(self) -> bool:
        return len(self.references) >= MIN_REFERENCES

    @cached_property
    def _effort(self) -> relearning.Effort:
        trained = self.sweeps and self.sweeps * len(self.data.rows.retain)
        return relearning.Effort.of(trained, self.references)

    @cached_property
    def _null(self) -> NullDistribution:
        return NullDistribution(self.eval_set, self.retrains)

    @cached_property
    def forest(self) -> ForestAttack | Undefined:
        shadows = self.shadows or references_as_shadows(self.data, self.references, "audit")
        with moved([shadow.network for shadow in shadows], self.device):
            return fit_forest(self.data, shadows, self.cached)

    @torch_threads_only()
    def metrics(self, outputs: Outputs, others: Sequence[Outputs]) -> Metrics:
        eval_set, original = self.eval_set, self.controls.get("original")
        metrics = self._own_metrics(outputs)
        metrics.include(attack_metrics(eval_set, outputs, others))
        metrics.include(differencing_metrics(eval_set, outputs, original))
        metrics.include(self.diagnostics(eval_set, outputs, original, others))
        for test in self.tests:
            if test.name not in metrics and test.name != "trace":
                metrics.measure(test.name, test.measure, outputs, others)
        return metrics

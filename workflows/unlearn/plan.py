"""Check a method, and run it."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import yaml
from torch import nn

from ...auditing.metrics import Diagnostics
from ...callbacks import (
    EpochAudit,
    History,
    MembershipAudit,
    RepresentationAudit,
    StopWhenForgotten,
    TraceAudit,
)
from ...callbacks.stopping import FEWEST_ROWS
from ...callbacks.tuning import tune_method
from ...core.errors import InputError, listing
from ...core.settings import Spec, import_class, instantiate
from ...core.watching import Opened, opened_files
from ...datamodules import DataModule
from ...evaluation import references as extra
from ...evaluation.own_models import in_new_preprocessing, retrains_itself
from ...lightning_modules import OneShotUnlearner, Retrain, Unlearner
from ...lightning_modules.outcome import Outcome
from ...networks.running import copy_of
from ...recipes import BuiltInTraining, OwnTraining
from ...recipes.options import learning_options
from ...recipes.trained import Trained
from ...recipes.trainers import device_for, fit, placement, run_trainer, split_options
from ...recipes.training import Job
from ...store.files import write_text
from ...store.manifest import RAN_TO_END, Cost
from ...store.run import Run


@dataclass(frozen=True)
class Result:
    """`fields` are the manifest's, and `opened` the files that a recipe's own `fit` opened."""

    network: nn.Module
    outcome: Outcome
    fields: dict[str, Any]
    references: list[extra.Reference]
    opened: Opened = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """The arguments of `unlearn` that say how. Its steps return nothing on ranks other than 0."""

    parent: Trained
    model: Spec
    trainer: dict[str, Any]
    seed: int
    references: int
    stop: bool | None
    stopping: dict[str, Any]
    tune: bool
    trials: int
    curves: str
    diagnostics: Diagnostics
    attest: str | None

    @cached_property
    def before(self) -> nn.Module:
        """The parent's model. Methods get a copy."""
        return self.parent.network()

    @property
    def options(self) -> dict[str, Any]:
        """Of the Trainer."""
        return split_options({}, self.trainer)[1]

    @property
    def inherited(self) -> dict[str, Any]:
        """An exact method trains with the recipe's Trainer options, unless told `null`."""
        recipe = self.parent.recipe
        if not (isinstance(recipe, BuiltInTraining) and self._method.exact):
            return {}
        own = {k: v for k, v in recipe.trainer.items() if self.trainer.get(k, v) is not None}
        # Any other method has steps and a length of its own.
        whole = issubclass(self._method, Retrain)
        return {k: v for k, v in own.items() if whole or k in ("precision", "plugins")}

    @property
    def lasting(self) -> object:
        return split_options({}, self.trainer)[2], self.inherited

    def checked(self, data: DataModule) -> dict[str, Any]:
        """The run's config, once all that can be refused before any work has been."""
        device_for(self.options)
        if retrains_itself(self.parent.recipe, self.model):
            given = instantiate(self.model, Unlearner, nn.Identity())
            usual = self._method(nn.Identity())
            changed = [k for k, v in given.settings().items() if v != usual.settings()[k]]
            if changed := [
                *changed,
                *learning_options(self.trainer),
                *self.trainer.keys() & {"max_epochs"},
            ]:
                raise InputError(
                    f"The recipe decides how to retrain. Leave out {listing(changed)}."
                )
            spec, stop = {"class_path": self.model["class_path"], "init_args": {}}, False
        else:
            method, _ = self._build(copy_of(self.before), data, {})
            spec, stop = method.spec_as_asked(), self._stopper(method, data) is not None
        if self.tune and len(data.monitor_and_audit(data.rows.forget)[0]) == 0:
            raise InputError("The request is too small to spare monitor rows. Leave out --tune.")
        own = {k: getattr(self, k) for k in ("references", "stopping", "tune", "trials", "curves")}
        more: dict[str, Any] = {
            "diagnostics": asdict(self.diagnostics),
            "metric": self.parent.recipe.metric,
        }
        more |= {"attest": self.attest} if self.attest else {}
        return {"seed_everything": self.seed, "model": spec, "stop": stop, **own, **more}

    def retrain(self, data: DataModule, run: Run) -> Result | None:
        """By the recipe's own `fit`, which shows no epochs."""
        recipe = self.parent.recipe
        retrains = extra.references(recipe, data, self.references, self.options)
        if placement(self.options)[0] > 0:
            return None
        # First, so that a model which cannot be opened costs no training.
        _ = self.before
        with opened_files() as opened:
            (result,) = recipe.train([Job(data, self.seed)], self.options, "Retrain")
        cost = Cost(seconds=result.seconds, retrain_seconds=result.seconds, share_of_retrain=1.0)
        fields = {"epoch": 1, "stop_reason": "The recipe trained a new model.", "cost": cost}
        fields["reference_seeds"] = [retrain.seed for retrain in retrains]
        return Result(result.network, Outcome(exact=True), fields, retrains, opened)

    def apply(self, data: DataModule, run: Run) -> Result | None:
        recipe, options = self.parent.recipe, self.options
        start = self.before
        if not self._method.exact:
            start = in_new_preprocessing(recipe, start, data, options, device_for(options))
        retrains = extra.references(recipe, data, self.references, options)
        shadows = extra.shadows(recipe, data, options) if self.references else []

        def build(changes: dict[str, Any]) -> tuple[Unlearner, DataModule]:
            return self._build(copy_of(start), data, changes)

        def membership() -> MembershipAudit:
            return MembershipAudit(extra.Networks(retrains), shadows, cache=True)

        def scoring() -> TraceAudit:
            if data.rows.classes:
                return TraceAudit(extra.Networks(retrains), layers=recipe.layers, cache=True)
            return membership()

        tuning = None
        if self.tune:
            tuning = tune_method(build, scoring, options, self.trials, run.manifest.identity)
        method, fed = build(tuning["options"] if tuning else {})
        history, stopper = History(run.path / "metrics.csv"), self._stopper(method, data)
        history.references, history.cache = extra.Networks(retrains), True
        callbacks: list[EpochAudit] = [history, *([stopper] if stopper else [])]
        if self.curves != "accuracy":
            callbacks.append(membership())
        if self.curves == "all":
            callbacks.append(
                RepresentationAudit(layers=recipe.layers, diagnostics=self.diagnostics)
            )
        fitter = run_trainer(options, run, type(method).__name__, callbacks, self.inherited)
        with opened_files() as opened:
            # All of the user's code that an exact method runs, apart from the network itself.
            if method.exact and isinstance(recipe, OwnTraining):
                recipe.untrained(data, self.seed)
        fit(fitter, method, fed, run)
        if not fitter.is_global_zero:
            return None
        if tuning:
            tuned = {"model": method.spec(), "stop": stopper is not None}
            write_text(run.path / "tuned.yaml", yaml.safe_dump(tuned))
        if start is not self.before:
            # The recipe had to train a whole model, for its preprocessing.
            method.resume_state["seconds"] += extra.references(recipe, data, 1, options)[0].seconds
            method.meter.flops += method.outline.flops(start, data) if method.outline else 0
        fields = _ending(method, stopper) | {
            "method": method.spec(),
            "tuning": tuning,
            "search": method.resume_state.get("search"),
            "cost": _cost(method, retrains, self.parent, data),
            "reference_seeds": [retrain.seed for retrain in retrains],
            "retrain_levels": history.levels,
            "absent": history.absent,
        }
        return Result(method.network, method.outcome(), fields, retrains, opened)

    @property
    def _method(self) -> type[Unlearner]:
        return import_class(self.model["class_path"], Unlearner)

    def _build(
        self, network: nn.Module, data: DataModule, changes: dict[str, Any]
    ) -> tuple[Unlearner, DataModule]:
        """The method on `network`, and the data to fit it with; or a refusal."""
        recipe = self.parent.recipe
        given = split_options(self.model.get("init_args", {}), self.trainer)[0]
        if issubclass(self._method, OneShotUnlearner):
            # One epoch is within any limit on epochs.
            given = {name: value for name, value in given.items() if name != "epochs"}
        defaults = self._method.defaults(data.rows.kind, getattr(recipe, "model", {}))
        presets = self._method.presets.get(data.rows.kind, {})
        # Presets do not count as given, so that the search for a strength may change them.
        defaults = {name: value for name, value in defaults.items() if name not in presets}
        spec = {**self.model, "init_args": defaults | given | changes}
        method, data = recipe.unlearner(spec, network, data, self.seed)
        method.apply_presets(data.rows.kind)
        method.accept(data)
        return method, data

    def _stopper(self, method: Unlearner, data: DataModule) -> StopWhenForgotten | None:
        few = len(data.monitor_and_audit(data.rows.forget)[0]) < FEWEST_ROWS
        # With so few rows it would only guard the model's quality, as the search does already.
        needed = method.unbounded and not (self.tune or (few and method.searches))
        stop = needed if self.stop is None else self.stop
        return StopWhenForgotten(**self.stopping) if stop else None


def _ending(method: Unlearner, stopper: StopWhenForgotten | None) -> dict[str, Any]:
    """Which epoch's weights are delivered, and why."""
    stopped = stopper is not None and method.total_epochs > 0
    epoch = stopper.epoch if stopper and stopped else method.resume_state["epochs"]
    if failure := method.outcome().failure:
        reason = failure
    elif "rewound_to" in method.resume_state:
        epoch = method.resume_state["rewound_to"]
        reason = "The method ran to its end, and then rewound."
    else:
        reason = stopper.reason if stopper and stopped else RAN_TO_END
    return {"epoch": epoch, "stop_reason": reason}


def _cost(
    method: Unlearner, retrains: list[extra.Reference], parent: Trained, data: DataModule
) -> Cost:
    """A lone retrain's time is estimated if none was run."""
    cost = Cost(seconds=method.resume_state["seconds"], flops=method.meter.flops)
    if method.outline and (full := method.outline.flops(method.network, method.data)):
        cost = cost.updated(retrain_flops=full, share_of_retrain=method.meter.flops / full)
    before = parent.run.manifest
    known = before.cost.retrain_seconds if before.requests else before.cost.seconds
    timed = bool(retrains) and not any(reference.stack for reference in retrains)
    if known and not timed:
        retrain = known * len(data.rows.retain) / len(data.rows.train)
    elif retrains:
        retrain = float(np.mean([reference.seconds for reference in retrains]))
    else:
        return cost
    return cost.updated(retrain_seconds=retrain, estimated=not timed)

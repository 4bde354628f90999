"""Apply one method to one request, with an audit after every epoch."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml

from ..auditing.metrics import Diagnostics
from ..callbacks import EpochAudit, History, MembershipAudit, RepresentationAudit, StopWhenForgotten
from ..callbacks.tuning import check_trials, tune_method
from ..core.errors import InputError
from ..core.settings import Spec, import_class
from ..datamodules import DataModule, Request
from ..evaluation import references as extra
from ..evaluation.exposure import riskiest, write_rankings
from ..evaluation.start import start_of
from ..lightning_modules import OneShotUnlearner, Unlearner
from ..lightning_modules.methods.retrain import CHOOSES_NOTHING
from ..networks import preprocessing_of
from ..recipes.options import learning_options
from ..recipes.resuming import keep_only_delivered
from ..recipes.trained import Trained, describe, lineage_after
from ..recipes.trainers import device_for, exclusive, fit, run_trainer, split_options
from ..store.files import snapshot, write_text
from ..store.run import Run


def unlearn(
    original: Trained | Path | str,
    model: Spec,
    forget: Request,
    out: Path | str,
    *,
    references: int = 6,
    stop: bool | None = None,
    stopping: dict[str, Any] | None = None,
    tune: bool = False,
    trials: int = 20,
    curves: Literal["all", "membership", "accuracy"] = "all",
    diagnostics: Diagnostics | None = None,
    trainer: dict[str, Any] | None = None,
    seed: int = 0,
) -> Run:
    """Unlearn `forget` from the run `original` with the method `model`, into a run folder."""
    parent = original if isinstance(original, Trained) else Trained.open(original)
    if parent.run.manifest["status"] != "done":
        raise InputError(f"{parent.run.path} diverged. Start from a run that finished soundly.")
    extra.check_count(references)
    recipe, forget = parent.recipe, forget.resolved(parent.data.records)
    # The riskiest rows take training to find, so all checks run first on as many random ones.
    unranked = forget.riskiest is not None and forget.named is None
    data = parent.data.forgetting(Request(fraction=forget.riskiest) if unranked else forget)
    if unranked and (references == 0 or len(data.rows.unseen) == 0):
        raise InputError("--forget.riskiest needs held-out rows, and --references above 0.")
    cleared = {name for name, value in (trainer or {}).items() if value is None}
    options, trainer, lasting = split_options(model.get("init_args", {}), trainer or {})
    if issubclass(import_class(model["class_path"], Unlearner), OneShotUnlearner):
        # One epoch is within any limit on epochs.
        options.pop("epochs", None)

    def build(changes: dict[str, Any]) -> tuple[Unlearner, DataModule]:
        return build_method(parent, data, {**model, "init_args": options | changes}, seed)

    method, _ = build({})
    check_trials(trials)
    if method.exact and (stop or tune):
        raise InputError(f"{type(method).__name__} {CHOOSES_NOTHING}")
    inherited = {k: v for k, v in recipe.trainer.items() if method.exact and k not in cleared}
    device = device_for(trainer)
    stop = method.unbounded and not tune if stop is None else stop
    stopper = StopWhenForgotten(**(stopping or {})) if stop else None
    if (stop or tune) and len(data.monitor_and_audit(data.rows.forget)[0]) == 0:
        raise InputError(
            "The request is too small to spare monitor rows for stopping or tuning. Leave out "
            "--tune, add --stop false and set --model.epochs, or choose another method."
        )
    diagnostics = diagnostics or Diagnostics()

    config = {"seed_everything": seed, "model": method.spec(), "forget": forget.options()}
    config |= {"references": references, "stop": stop, "stopping": stopping or {}}
    config |= {"tune": tune, "trials": trials, "curves": curves, "diagnostics": asdict(diagnostics)}
    identity = [config, lasting, inherited, parent.run.manifest["weights"], describe(data)]
    rankings: dict[str, list[dict[str, Any]]] = {}
    if unranked:
        Run.existing(out, identity)
        forget, rankings = riskiest(recipe, parent.data, parent.network(), forget, trainer)
        data = parent.data.forgetting(forget)
    run = Run.claim(
        out,
        identity=identity,
        config={
            "original": str(parent.run.path),
            **config,
            "trainer": dict.fromkeys(cleared) | trainer,
        },
        command="unlearn",
        seed=seed,
        method=method.spec(),
        trainer=inherited | learning_options(trainer),
        recipe=asdict(recipe),
        data=describe(data),
        lineage=lineage_after(parent.run, Path(out)),
        asked=forget.summary(data.records, data.rows),
        requests=[*parent.run.manifest["requests"], forget.plain()],
    )
    if run.finished:
        keep_only_delivered(run)
        return run

    with exclusive(run, trainer):
        retrains = extra.references(recipe, data, references, trainer)
        shadows = extra.shadows(recipe, data, trainer) if references else []

        def membership() -> MembershipAudit:
            return MembershipAudit([retrain.network for retrain in retrains], shadows, cache=True)

        tuning = None
        if tune:
            tuning = tune_method(build, membership, trainer, trials, run.manifest["identity"])
        method, fed = build(tuning["options"] if tuning else {})
        history = History(run.path / "metrics.csv")
        history.references, history.cache = [retrain.network for retrain in retrains], True
        callbacks: list[EpochAudit] = [history, *([stopper] if stopper else [])]
        if curves != "accuracy":
            callbacks.append(membership())
        if curves == "all":
            callbacks.append(RepresentationAudit(layers=recipe.layers, diagnostics=diagnostics))
        lightning = run_trainer(trainer, run, type(method).__name__, callbacks, inherited)
        fit(lightning, method, fed, run)
        if lightning.is_global_zero:
            outcome = method.outcome()
            doubt = method.exact and start_of(recipe, data, method.teacher, device).doubt
            write_rankings(run.path, rankings)
            if tuning:
                write_text(
                    run.path / "tuned.yaml", yaml.safe_dump({"model": method.spec(), "stop": stop})
                )
            run.finish(
                snapshot(method.network.state_dict()),
                preprocessing_of(method.network),
                "diverged" if method.diverged else "done",
                **_ending(method, stopper),
                method=method.spec(),
                tuning=tuning,
                twins=data.duplicates(),
                changed=outcome.changed,
                exact=outcome.exact,
                doubts=[doubt] if doubt else [],
                cost=_cost(method.resume_state["seconds"], retrains, parent, data),
                reference_seeds=[retrain.seed for retrain in retrains],
                retrain_levels=history.levels,
                absent=history.absent,
            )
            keep_only_delivered(run)
    return run


def build_method(
    parent: Trained, data: DataModule, model: Spec, seed: int
) -> tuple[Unlearner, DataModule]:
    """The method, on a copy of the parent's network, and the data to fit it with; or a refusal."""
    cls = import_class(model["class_path"], Unlearner)
    options = cls.defaults(data.rows.kind, parent.recipe.model) | model.get("init_args", {})
    spec = {**model, "init_args": options}
    method, data = parent.recipe.unlearner(spec, parent.network(), data, seed)
    method.accept(data)
    return method, data


def _ending(method: Unlearner, stopper: StopWhenForgotten | None) -> dict[str, Any]:
    """Which epoch's weights are delivered, and why."""
    stopped = stopper is not None and method.total_epochs > 0
    epoch = stopper.epoch if stopper and stopped else method.resume_state["epochs"]
    if failure := method.outcome().failure:
        reason = failure
    elif "rewound_to" in method.resume_state:
        epoch, reason = (
            method.resume_state["rewound_to"],
            "The method ran to its end, and then rewound.",
        )
    else:
        reason = stopper.reason if stopper and stopped else "The method ran to its end."
    return {"epoch": epoch, "stop_reason": reason}


def _cost(
    seconds: float, retrains: list[extra.Reference], parent: Trained, data: DataModule
) -> dict[str, Any]:
    """The method's own time, without audits. A lone retrain's is estimated if none was run."""
    before = parent.run.manifest
    known = before["cost"].get("retrain_seconds" if before["requests"] else "seconds")
    timed = bool(retrains) and not any(reference.stacked for reference in retrains)
    if known and not timed:
        retrain = known * len(data.rows.retain) / len(data.rows.train)
    elif retrains:
        retrain = float(np.mean([reference.seconds for reference in retrains]))
    else:
        return {"seconds": seconds}
    shares = {"share_of_retrain": seconds / retrain, "estimated": not timed} if retrain else {}
    return {"seconds": seconds, "retrain_seconds": retrain, **shares}

"""Apply one method to one request, with an audit after every epoch."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..auditing.metrics import Diagnostics
from ..callbacks import EpochAudit, History, MembershipAudit, RepresentationAudit, StopWhenForgotten
from ..datamodules import DataModule, Request
from ..lightning_modules import Retrain, Unlearner
from ..store.errors import InputError
from ..store.files import snapshot
from ..store.run import Run
from ..store.settings import Spec, import_class, instantiate
from . import references as extra
from .lineage import Trained, describe, save_preprocessing
from .trainers import device_for, fit, run_trainer, split_options


def unlearn(
    original: Trained | Path | str,
    model: Spec,
    forget: Request,
    out: Path | str,
    *,
    references: int = 6,
    stop: bool | None = None,
    stopping: dict[str, Any] | None = None,
    diagnostics: Diagnostics | None = None,
    trainer: dict[str, Any] | None = None,
    seed: int = 0,
) -> Run:
    """Unlearn `forget` from the run `original` with the method `model`, into a run folder."""
    parent = original if isinstance(original, Trained) else Trained.open(original)
    if parent.run.manifest["status"] != "done":
        raise InputError(f"{parent.run.path} diverged. Start from a run that finished soundly.")
    extra.check_count(references)
    recipe, data = parent.recipe, parent.data.forgetting(forget)
    options, trainer, lasting = split_options(model.get("init_args", {}), trainer or {})
    method = build_method(parent, data, {**model, "init_args": options}, seed)
    if isinstance(method, Retrain):
        trainer = recipe.trainer | trainer
    device_for(trainer)
    stop = method.unbounded if stop is None else stop
    stopper = StopWhenForgotten(**(stopping or {})) if stop else None
    if stop and len(data.monitor_and_audit(data.rows.forget)[0]) == 0:
        raise InputError(
            "The request is too small to spare monitor rows for the stopping rule. Add "
            "--stop false and set --model.epochs, or choose another method."
        )
    diagnostics = diagnostics or Diagnostics()

    config = {"seed_everything": seed, "model": method.spec(), "forget": forget.plain()}
    config |= {"references": references, "stop": stop, "stopping": stopping or {}}
    config |= {"diagnostics": asdict(diagnostics)}
    run = Run.claim(
        out,
        identity=[config, lasting, parent.run.manifest["weights"], describe(data)],
        config={"original": str(parent.run.path), **config, "trainer": trainer},
        command="unlearn",
        seed=seed,
        method=method.spec(),
        recipe=asdict(recipe),
        data=describe(data),
        lineage=[*parent.run.manifest["lineage"], _link(parent.run, Path(out))],
        requests=[*parent.run.manifest["requests"], forget.plain()],
    )
    if run.finished:
        return run

    retrains = extra.references(recipe, data, references, trainer)
    shadows = extra.shadows(recipe, data, trainer) if references else []
    history = History(run.path / "metrics.csv")
    callbacks: list[EpochAudit] = [
        MembershipAudit([retrain.network for retrain in retrains], shadows, cache=True),
        RepresentationAudit(layers=recipe.layers, diagnostics=diagnostics),
        history,
        *([stopper] if stopper else []),
    ]
    lightning = run_trainer(trainer, run, type(method).__name__, callbacks)
    fit(lightning, method, data, run)
    if lightning.is_global_zero:
        weights, before = snapshot(method.network.state_dict()), parent.run.weights()
        save_preprocessing(data, run)
        run.finish(
            weights,
            "diverged" if method.diverged else "done",
            **_ending(method, stopper),
            twins=data.twins(),
            changed=not all(torch.equal(weights[name], before[name]) for name in before),
            cost=_cost(method.kept["seconds"], retrains),
            reference_seeds=[retrain.seed for retrain in retrains],
            retrain_levels=history.levels,
            absent=history.absent,
        )
    return run


def build_method(parent: Trained, data: DataModule, model: Spec, seed: int) -> Unlearner:
    """The method, on a copy of the parent's network, or a refusal."""
    cls = import_class(model["class_path"], Unlearner)
    options = cls.defaults(data.rows.kind, parent.recipe.model) | model.get("init_args", {})
    method = instantiate(
        {**model, "init_args": options},
        Unlearner,
        parent.network(),
        seed=seed,
        fresh=lambda: parent.recipe.new_network(data, torch.initial_seed()),
    )
    method.accept(data)
    return method


def _link(parent: Run, out: Path) -> dict[str, Any]:
    return {
        "path": str(parent.path),
        "relative_path": os.path.relpath(parent.path, out.expanduser().resolve()),
        "command": parent.manifest["command"],
        "method": parent.manifest.get("method", {}).get("class_path"),
        "weights": parent.manifest["weights"],
    }


def _ending(method: Unlearner, stopper: StopWhenForgotten | None) -> dict[str, Any]:
    """Which epoch's weights are delivered, and why."""
    stopped = stopper is not None and method.total_epochs > 0
    epoch = stopper.epoch if stopper and stopped else method.kept["epochs"]
    if method.diverged:
        reason = f"The loss or the weights were not finite in epoch {method.kept['diverged']}."
    else:
        reason = stopper.reason if stopper and stopped else "The method ran to its end."
    return {"epoch": epoch, "stop_reason": reason}


def _cost(seconds: float, retrains: list[extra.Reference]) -> dict[str, float]:
    if not retrains:
        return {"seconds": seconds}
    retrain = float(np.mean([reference.seconds for reference in retrains]))
    return {"seconds": seconds, "retrain_seconds": retrain, "share_of_retrain": seconds / retrain}

"""Apply one method to one request, with an audit after every epoch."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ..auditing.metrics import Diagnostics
from ..callbacks.tuning import check_trials
from ..core.errors import InputError
from ..core.settings import Spec, import_class
from ..datamodules import Request
from ..evaluation import references as extra
from ..evaluation.exposure import riskiest, write_rankings
from ..evaluation.own_models import retrains_itself
from ..lightning_modules import Unlearner
from ..lightning_modules.methods.retrain import CHOOSES_NOTHING
from ..recipes.choice import check_metric
from ..recipes.options import learning_options
from ..recipes.resuming import keep_only_delivered
from ..recipes.trained import Trained, describe, lineage_after
from ..recipes.trainers import exclusive
from ..store.ledger import Entry
from ..store.run import Run, now
from .unlearning_plan import Plan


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
    metric: str | None = None,
    seed: int = 0,
) -> Run:
    """Unlearn `forget` from the run `original` with the method `model`, into a run folder."""
    parent = original if isinstance(original, Trained) else Trained.open(original)
    if parent.run.manifest.status != "done":
        raise InputError(f"{parent.run.path} diverged. Start from a run that finished soundly.")
    extra.check_count(references)
    check_trials(trials)
    check_metric(metric)
    parent = replace(parent, recipe=replace(parent.recipe, metric=metric or parent.recipe.metric))
    forget, trainer = forget.resolved(parent.data.records), trainer or {}
    # The riskiest rows take training to find, so all checks run first on as many random ones.
    unranked = forget.riskiest is not None and forget.named is None
    data = parent.data.forgetting(Request(fraction=forget.riskiest) if unranked else forget)
    if unranked and (references == 0 or len(data.rows.unseen) == 0):
        raise InputError("--forget.riskiest needs held-out rows, and --references above 0.")
    cls = import_class(model["class_path"], Unlearner)
    if cls.exact and (stop or tune):
        raise InputError(f"{cls.__name__} {CHOOSES_NOTHING}")
    plan = Plan(
        parent,
        model,
        trainer,
        seed,
        references,
        stop,
        stopping or {},
        tune,
        trials,
        curves,
        diagnostics or Diagnostics(),
    )
    config = plan.checked(data)
    identity = [
        config,
        forget.options(),
        plan.lasting,
        parent.run.manifest.weights,
        describe(data).plain(),
    ]
    rankings: dict[str, list[dict[str, Any]]] = {}
    if unranked:
        Run.existing(out, identity)
        forget, rankings = riskiest(
            parent.recipe, parent.data, parent.network(), forget, plan.options
        )
        data = parent.data.forgetting(forget)
    entry = Entry(**forget.plain(), at=now(), method=model["class_path"])
    run = Run.claim(
        out,
        identity=identity,
        config={
            "original": str(parent.run.path),
            "forget": forget.options(),
            **config,
            "trainer": trainer,
        },
        command="unlearn",
        seed=seed,
        method=config["model"],
        trainer=plan.inherited | learning_options(plan.options),
        recipe=parent.recipe.plain(),
        data=describe(data),
        lineage=lineage_after(parent.run, Path(out)),
        asked=forget.summary(data.records, data.rows),
        requests=[*parent.run.manifest.requests, entry],
    )
    if not run.finished:
        with exclusive(run, plan.options):
            by_recipe = retrains_itself(parent.recipe, model)
            result = (plan.retrain if by_recipe else plan.apply)(data, run)
            if result:
                write_rankings(run.path, rankings)
                plan.finish(result, data, run)
    if run.finished:
        keep_only_delivered(run)
    return run

"""Answer one request: by a retrain with a receipt, or by a method with an audit of each epoch."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ...auditing.metrics import Diagnostics
from ...callbacks.tuning import check_trials
from ...core.errors import InputError
from ...core.settings import Spec, class_path, import_class
from ...datamodules import Request
from ...evaluation import references as extra
from ...evaluation.exposure import riskiest, write_rankings
from ...evaluation.own_models import retrains_itself
from ...lightning_modules import Retrain, Unlearner
from ...lightning_modules.exact import CHOOSES_NOTHING
from ...recipes.choice import check_metric
from ...recipes.options import learning_options
from ...recipes.resuming import keep_only_delivered
from ...recipes.trained import Trained, describe, lineage_after
from ...recipes.trainers import exclusive
from ...store.run import Run
from .delivery import finish
from .plan import Plan


def unlearn(
    original: Trained | Path | str,
    model: Spec | None = None,
    forget: Request | None = None,
    out: Path | str = "",
    *,
    references: int | None = None,
    stop: bool | None = None,
    stopping: dict[str, Any] | None = None,
    tune: bool = False,
    trials: int = 20,
    curves: Literal["all", "membership", "accuracy"] | None = None,
    diagnostics: Diagnostics | None = None,
    trainer: dict[str, Any] | None = None,
    metric: str | None = None,
    attest: str | None = None,
    seed: int = 0,
) -> Run:
    """Unlearn `forget` from the run `original` into a run folder. The default method is Retrain."""
    if not (forget and out):
        raise InputError("unlearn needs `forget` and `out`.")
    model = model or {"class_path": class_path(Retrain)}
    cls = import_class(model["class_path"], Unlearner)
    if references is None:
        references = 0 if cls.exact and forget.riskiest is None else extra.REFERENCES
    parent = original if isinstance(original, Trained) else Trained.open(original)
    if parent.run.manifest.status != "done":
        raise InputError(f"{parent.run.path} diverged. Start from a run that finished soundly.")
    if parent.run.manifest.wrecked:
        raise InputError(
            f"{parent.run.path} wrecked its model. Repeat its request with Retrain, from "
            f"{parent.run.manifest.lineage[-1].path}, and go on from there."
        )
    extra.check_count(references)
    check_trials(trials)
    check_metric(metric)
    recipe = parent.recipe
    recipe = replace(recipe, metric=metric or recipe.metric, attest=attest or recipe.attest)
    parent = replace(parent, recipe=recipe)
    forget, trainer = parent.resolve(forget), trainer or {}
    # The riskiest rows take training to find, so all checks run first on as many random ones.
    unranked = forget.riskiest is not None and forget.named is None
    answer, data = parent.answer(
        Request(fraction=forget.riskiest) if unranked else forget, cls.exact
    )
    if unranked and (references == 0 or len(data.rows.unseen) == 0):
        raise InputError("--forget.riskiest needs held-out rows, and --references above 0.")
    if (asked := answer.entry.asked).erased_rows and not cls.exact:
        raise InputError(
            f"{cls.__name__} and its audit need the forgotten rows, and {asked.erased_rows} of the "
            f"{asked.rows} have been erased or changed. Use Retrain, which needs none of them."
        )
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
        curves or ("accuracy" if cls.exact and not references else "all"),
        diagnostics or Diagnostics(),
        attest,
    )
    config = plan.checked(data)
    identity = [
        config,
        [forget.plain(), forget.details],
        plan.lasting,
        [parent.run.manifest.weights, parent.run.manifest.requests],
        describe(data).plain(),
    ]
    rankings: dict[str, list[dict[str, Any]]] = {}
    if unranked:
        Run.existing(out, identity)
        forget, rankings = riskiest(
            parent.recipe, parent.data, parent.network(), forget, plan.options
        )
        answer, data = parent.answer(forget, cls.exact)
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
        asked=answer.entry.asked,
        requests=[entry.request() for entry in answer.after.requests],
    )
    if not run.finished:
        with exclusive(run, plan.options):
            by_recipe = retrains_itself(parent.recipe, model)
            result = (plan.retrain if by_recipe else plan.apply)(data, run)
            if result:
                write_rankings(run.path, rankings)
                finish(plan, result, answer, data, run)
    if run.finished:
        keep_only_delivered(run)
    return run

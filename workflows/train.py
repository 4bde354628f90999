"""Train the original model."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..callbacks import History, LogUpdates, StopAtGap
from ..callbacks.tuning import check_trials, tune_recipe
from ..core.settings import Spec
from ..datamodules import DataModule, Request
from ..evaluation.preflight import accuracy_on
from ..lightning_modules import Classifier
from ..networks import preprocessing_of
from ..recipes import BuiltInRecipe
from ..recipes.trained import describe
from ..recipes.trainers import device_for, exclusive, fit, run_trainer, split_options
from ..store.files import snapshot, write_tensors
from ..store.run import Run


def train(
    data: DataModule,
    network: Spec,
    out: Path | str,
    *,
    model: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    target_gap: float | None = None,
    log_updates: Request | None = None,
    tune: bool = False,
    trials: int = 20,
    seed: int = 0,
    **details: Any,
) -> Run:
    """`model` holds options of `Classifier`, and `details` those of `BuiltInRecipe.of`."""
    model, trainer, lasting = split_options(model or {}, trainer or {})
    device = device_for(trainer)
    recipe = BuiltInRecipe.of(data, network, model, trainer, seed, **details)
    module = Classifier(recipe.new_network(data, seed), seed=seed, **model)
    recipe = replace(recipe, model=module.settings())
    recipe.check_network(module.network, data)

    config = {"seed_everything": seed, **recipe.config(), "target_gap": target_gap}
    config |= {"log_updates": log_updates and log_updates.plain(), "tune": tune, "trials": trials}
    loggers = [LogUpdates(data.forgetting(log_updates).rows.forget)] if log_updates else []
    check_trials(trials)
    stoppers = [] if target_gap is None else [StopAtGap(target_gap)]
    run = Run.claim(
        out,
        identity=[{**config, "data": describe(data)}, lasting],
        config={**config, "trainer": trainer},
        command="train",
        seed=seed,
        recipe=asdict(recipe),
        data=describe(data),
        lineage=[],
        requests=[],
    )
    if run.finished:
        return run

    with exclusive(run, trainer):
        tuning = None
        if tune:
            recipe, tuning = tune_recipe(recipe, data, trainer, trials, run.manifest["identity"])
            module = Classifier(recipe.new_network(data, seed), seed=seed, **recipe.model)
        history = History(run.path / "metrics.csv")
        lightning = run_trainer(trainer, run, "Training", [history, *stoppers, *loggers])
        fit(lightning, module, data, run)
        if lightning.is_global_zero:
            epochs = module.resume_state["epochs"]
            if epochs < module.total_epochs and lightning.global_step != lightning.max_steps:
                # References must train for as long as the original did.
                recipe = replace(recipe, model={**recipe.model, "stop_after": epochs})
            for logger in loggers:
                write_tensors(run.path / "updates.pt", logger.log_for(module.network))
            run.finish(
                snapshot(module.network.state_dict()),
                preprocessing_of(module.network),
                "diverged" if module.diverged else "done",
                recipe=asdict(recipe),
                epoch=epochs,
                tuning=tuning,
                stop_reason=stoppers[0].reason if stoppers else None,
                cost={"seconds": module.resume_state["seconds"]},
                test_accuracy=accuracy_on(module.network.to(device), data, data.rows.test),
            )
    return run

"""Train the original model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from ..callbacks import History, LogUpdates, StopAtGap
from ..callbacks.tuning import check_trials, tune_recipe
from ..core.errors import InputError
from ..core.settings import Spec
from ..datamodules import DataModule, Request
from ..evaluation import own_models
from ..evaluation.quality import utility_of
from ..lightning_modules import Classifier
from ..recipes import BuiltInTraining, OwnTraining, Training
from ..recipes.choice import check_metric, own_training
from ..recipes.model import RecipeModel
from ..recipes.trained import claim_original, deliver
from ..recipes.trainers import device_for, exclusive, fit, placement, run_trainer, split_options
from ..recipes.training import Job
from ..store.files import write_tensors
from ..store.manifest import Cost
from ..store.run import Run

DEFAULT_NETWORK = {"class_path": "vestige.networks.MLP"}


def train(
    data: DataModule | None = None,
    network: Spec | None = None,
    out: Path | str = "",
    *,
    recipe: Spec | str | None = None,
    lightning: Path | str | None = None,
    model: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    target_gap: float | None = None,
    log_updates: Request | None = None,
    tune: bool = False,
    trials: int = 20,
    seed: int = 0,
    **details: Any,
) -> Run:
    """Give one of `network`, `recipe` and `lightning`.

    `model` holds options of `Classifier`, and `details` are the command's other options.
    """
    if not out:
        raise InputError("train needs `out`.")
    check_metric(details.get("metric"))
    if recipe or lightning:
        built_in: dict[str, Any] = {
            "network": network,
            "model": model,
            "trainer": trainer,
            "tune": tune,
        }
        built_in |= {"target_gap": target_gap, "log_updates": log_updates}
        return _own(
            *own_training(data, recipe, lightning, seed, built_in, **details), out, trainer or {}
        )
    if data is None:
        raise InputError("--data is missing. Add, for example, --config digits.")
    model, trainer, lasting = split_options(model or {}, trainer or {})
    device = device_for(trainer)
    training = BuiltInTraining.of(data, network or DEFAULT_NETWORK, model, trainer, seed, **details)
    module = Classifier(training.new_network(data, seed), seed=seed, **model)
    training = replace(training, model=module.settings())
    training.check_network(module.network, data)

    config = {"target_gap": target_gap, "log_updates": log_updates and log_updates.plain()}
    loggers = [LogUpdates(data.forgetting(log_updates).rows.forget)] if log_updates else []
    check_trials(trials)
    stoppers = [] if target_gap is None else [StopAtGap(target_gap)]
    run = claim_original(
        "train",
        out,
        training,
        data,
        config | {"tune": tune, "trials": trials},
        [lasting],
        trainer=trainer,
    )
    if run.finished:
        return run

    with exclusive(run, trainer):
        tuning = None
        if tune:
            training, tuning = tune_recipe(training, data, trainer, trials, run.manifest.identity)
            module = Classifier(training.new_network(data, seed), seed=seed, **training.model)
        history = History(run.path / "metrics.csv")
        fitter = run_trainer(trainer, run, "Training", [history, *stoppers, *loggers])
        fit(fitter, module, data, run)
        if fitter.is_global_zero:
            epochs = module.resume_state["epochs"]
            if epochs < module.total_epochs and fitter.global_step != fitter.max_steps:
                # References must train for as long as the original did.
                training = replace(training, model={**training.model, "stop_after": epochs})
            for logger in loggers:
                write_tensors(run.path / "updates.pt", logger.log_for(module.network))
            _finish(
                run,
                training,
                module.network.to(device),
                data,
                "diverged" if module.diverged else "done",
                epoch=epochs,
                tuning=tuning,
                stop_reason=stoppers[0].reason if stoppers else None,
                cost=Cost(seconds=module.resume_state["seconds"], flops=module.meter.flops),
            )
    return run


def _own(recipe: OwnTraining, data: DataModule, out: Path | str, trainer: dict[str, Any]) -> Run:
    run = claim_original("train", out, recipe, data, {}, [], trainer=trainer)
    if run.finished:
        return run
    with exclusive(run, trainer):
        if placement(trainer)[0] == 0:
            (result,) = recipe.train([Job(data, recipe.seed)], trainer, "Training")
            network = result.network
            assert isinstance(network, RecipeModel)
            recipe = own_models.with_activation(recipe, network, data)
            start = own_models.examined(recipe, network, data, device_for(trainer))
            cost = Cost(seconds=result.seconds)
            _finish(run, recipe, network, data, "done", cost=cost, start=start)
    return run


def _finish(
    run: Run, recipe: Training, network: nn.Module, data: DataModule, status: str, **fields: Any
) -> None:
    quality = utility_of(network, data, recipe.metric)
    fields |= {
        "recipe": recipe.plain(),
        "utility": quality,
        "test_accuracy": quality.get("accuracy"),
    }
    run.finish(deliver(run, recipe, network, data), status, **fields)

"""Search hyperparameters and the stopping epoch with Optuna, on the monitor rows alone."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Trainer

from ..auditing import Metrics
from ..core.errors import InputError, RunError
from ..core.imports import import_path
from ..core.progress import Progress
from ..datamodules import DataModule
from ..lightning_modules import Classifier, Learner, Unlearner
from ..recipes import BuiltInTraining
from ..recipes.trainers import device_for, fit, side_trainer
from ..store import cache
from ..store.code import code_digest, modules_of
from ..store.files import read_json, write_json
from . import EpochAudit
from .stopping import TRACE, available_attacks

if TYPE_CHECKING:
    from optuna import Trial

# Test accuracy below this share of the retrain's is penalised ten times over.
UTILITY_FLOOR = 0.95
# The whole trace counts for about as much as an original's gap in AUC.
TRACE_WEIGHT = 0.25


class Scorer(EpochAudit):
    """Keeps a trial's best epoch. Lower is better."""

    def __init__(
        self, score: Callable[[dict, dict, Metrics], float], trial: "Trial | None" = None
    ) -> None:
        super().__init__()
        self.score, self.trial = score, trial
        self.best: tuple[float, int] | None = None

    def on_reading(self, trainer: Trainer, epoch: int, metrics: Metrics) -> None:
        if epoch == 0:
            self.start = metrics
            if "accuracy/test" not in metrics:
                raise InputError("--tune needs held-out monitor rows, and there are none.")
        elif metrics.keys() >= self.start.keys():
            now = self.score(self.start, self.monitor.levels, metrics), epoch
            self.best = min(now, self.best or now)
            if self.trial is not None:
                self.trial.report(now[0], epoch)
                trainer.should_stop |= self.trial.should_prune()
            elif getattr(trainer.lightning_module, "unbounded", False):
                # Ascent does not come back from a collapse.
                trainer.should_stop |= metrics["accuracy/test"] < self.start["accuracy/test"] / 2


def check_trials(trials: int) -> None:
    if trials < 1:
        raise InputError(f"--trials must be 1 or more, not {trials}.")


def distance_from_retraining(
    start: dict[str, float], levels: dict[str, float], metrics: Metrics, classes: bool
) -> float:
    """The trace or else an attack's gap, the gap in forget accuracy, and lost test accuracy."""
    test = levels.get("accuracy/test", start["accuracy/test"])
    forget = levels.get("accuracy/forget", 0 if classes else metrics["accuracy/test"])
    distance = abs(metrics["accuracy/forget"] - forget)
    if TRACE in metrics:
        distance += TRACE_WEIGHT * abs(metrics[TRACE])
    elif not classes and (attacks := available_attacks(metrics, levels)):
        distance += abs(metrics[attacks[0]] - levels.get(attacks[0], 0.5))
    lost = max(0, test - metrics["accuracy/test"])
    return distance + lost + 10 * max(0, UTILITY_FLOOR * test - metrics["accuracy/test"])


def tune_method(
    build: Callable[[dict[str, Any]], tuple[Unlearner, DataModule]],
    audit: Callable[[], EpochAudit],
    trainer: dict[str, Any],
    trials: int,
    key: object,
) -> dict[str, Any]:
    """The best `options` for `build`, their `score`, and every trial."""
    given, data = build({})

    def attempt(trial: "Trial") -> tuple[Learner, Scorer, dict[str, Any]]:
        options = {k: trial.suggest_float(k, *span, log=True) for k, span in given.search.items()}
        scorer = Scorer(partial(distance_from_retraining, classes=bool(data.rows.classes)))
        method = build(options)[0]
        fit(side_trainer(trainer, f"Trial {trial.number + 1}", [audit(), scorer]), method, data)
        return method, scorer, options

    key = [key, data.key_for(given.network), code_digest(modules_of([given]))]
    first = {
        name: min(max(value, low), high)
        for name, (low, high) in given.search.items()
        if (value := getattr(given, name)) is not None
    }
    return _search(attempt, first, trials, given.seed_for("tuning"), key, data)


def tune_recipe(
    recipe: BuiltInTraining, data: DataModule, trainer: dict[str, Any], trials: int, key: object
) -> tuple[BuiltInTraining, dict[str, Any]]:
    """The recipe with the best held-out accuracy: rate, batch size, epochs and dense layers."""
    sized = "hidden" in inspect.signature(import_path(recipe.network["class_path"])).parameters

    def with_options(options: dict[str, Any]) -> BuiltInTraining:
        options, network = dict(options), recipe.network
        if "depth" in options:
            width = options.pop("width")
            hidden = [max(width >> layer, 8) for layer in range(options.pop("depth"))]
            arguments = network.get("init_args", {}) | {"hidden": hidden}
            if "dropout" in arguments:
                arguments["dropout"] = arguments["dropout"][: len(hidden)]
            network = network | {"init_args": arguments}
        return replace(recipe, network=network, model=recipe.model | options)

    def attempt(trial: "Trial") -> tuple[Learner, Scorer, dict[str, Any]]:
        options: dict[str, Any] = {
            "lr": trial.suggest_float("lr", 1e-5, 0.3, log=True),
            "batch_size": 2 ** trial.suggest_int("log2_batch_size", 4, 8),
        }
        if sized:
            options["depth"] = trial.suggest_int("depth", 1, 4)
            options["width"] = 2 ** trial.suggest_int("log2_width", 5, 10)
        candidate = with_options(options)
        network = candidate.new_network(data, recipe.seed)
        module = Classifier(network, seed=recipe.seed, **candidate.model)
        scorer = Scorer(lambda start, levels, metrics: 1 - metrics["accuracy/test"], trial)
        fit(side_trainer(trainer, f"Trial {trial.number + 1}", [scorer]), module, data)
        return module, scorer, options

    first = {"lr": min(max(recipe.model["lr"], 1e-5), 0.3)}
    key = [key, recipe.key(data, device_for(trainer))]
    result = _search(attempt, first, trials, recipe.seed, key, data)
    return with_options(result["options"]), result


def _search(
    attempt: Callable[["Trial"], tuple[Learner, Scorer, dict[str, Any]]],
    first: dict[str, Any],
    trials: int,
    seed: int,
    key: object,
    data: DataModule,
) -> dict[str, Any]:
    import optuna

    log: list[dict[str, Any]] = []

    def objective(trial: optuna.Trial) -> float:
        module, scorer, options = attempt(trial)
        bar.update()
        if module.diverged or scorer.best is None:
            log.append({"options": options, "diverged": True})
            raise optuna.TrialPruned
        score, epoch = scorer.best
        stop = {"stop_after": epoch} if isinstance(module, Classifier) else {}
        log.append({"options": options | stop, "score": score})
        return score

    def build(folder: Path) -> str:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=6)
        study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner(5, 3))
        study.enqueue_trial(first)
        study.optimize(objective, trials)
        if not (sound := [trial for trial in log if "score" in trial]):
            raise RunError(f"All {trials} trials diverged. Lower --model.lr, or raise --trials.")
        best = min(sound, key=lambda trial: trial["score"])
        write_json(folder / "result.json", {**best, "trials": log})
        return data.records.fingerprint

    # Through the cache, so that all ranks, and a resumed run, get the same answer.
    with Progress(None, "Tuning", total=trials, delay=0) as bar:
        return read_json(cache.fetch("tuning", key, build) / "result.json")

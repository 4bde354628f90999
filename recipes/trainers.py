"""Lightning Trainers, from plain options."""

import copy
import logging
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, get_type_hints

import torch
from jsonargparse import ArgumentParser
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from ..core.errors import InputError
from ..datamodules import DataModule
from ..lightning_modules import Classifier, Learner
from ..lightning_modules.classifier import UNLIMITED
from ..store.run import Run
from .options import as_list, learning_objects
from .progress import EpochBar
from .resuming import Resumable

TERMINATED = 128 + signal.SIGTERM
DEFAULTS = {
    "devices": 1,
    "enable_model_summary": False,
    "limit_val_batches": 0,
    "num_sanity_val_steps": 0,
}
# Trainer options that a repeated command may change and still be the same run.
PLACEMENT_OPTIONS = ("accelerator", "devices", "enable_progress_bar", "num_nodes", "strategy")


def split_options(
    model: dict[str, Any], trainer: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The model's options, the Trainer's, and those of the Trainer's that identify the run.

    `max_epochs` becomes the model's `epochs`, so that schedules and references follow it. With
    `max_steps` and no epochs, the steps alone end the run.
    """
    trainer = {name: value for name, value in trainer.items() if value is not None}
    if "max_epochs" in trainer:
        model = {**model, "epochs": trainer.pop("max_epochs")}
    if trainer.get("max_steps", UNLIMITED) != UNLIMITED:
        model = {"epochs": UNLIMITED, **model}
    return model, trainer, {k: v for k, v in trainer.items() if k not in PLACEMENT_OPTIONS}


def placed(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in PLACEMENT_OPTIONS}


def run_trainer(
    options: dict[str, Any],
    run: Run,
    title: str,
    callbacks: Sequence[Callback],
    inherited: dict[str, Any] | None = None,
) -> Trainer:
    """The Trainer of a run folder, on as many devices as `options` ask for.

    `inherited` holds a recipe's options. Those given override them, or add to their lists.
    """
    planned = _planned(options)
    several_gpus = planned.world_size > 1 and planned.strategy.root_device.type == "cuda"
    defaults = {**DEFAULTS, "default_root_dir": run.path, "sync_batchnorm": several_gpus}
    own, base = _instantiated(options), learning_objects(inherited or {})
    lists = {k: as_list(base.get(k)) + as_list(own.get(k)) for k in ("callbacks", "plugins")}
    options = defaults | base | own | lists
    resumable = [] if options.get("enable_checkpointing") is False else [Resumable(run.checkpoint)]
    options["callbacks"] = [*callbacks, *as_list(options.get("callbacks")), *resumable]
    if options.get("logger") is not False:
        board = TensorBoardLogger(run.path, "tensorboard", version="", default_hp_metric=False)
        options["logger"] = [board, *as_list(options.get("logger"))]
    return _trainer(options, EpochBar(title))


@contextmanager
def exclusive(run: Run, options: dict[str, Any]) -> Iterator[None]:
    """Rank 0 keeps other commands out of the folder, and starts the other ranks.

    Lightning would start them only at `fit`, too late to share the training of references.
    """
    trainer = _planned(options)
    with run.working() if placement(options)[0] == 0 else nullcontext():
        if trainer.world_size > 1 and trainer.strategy.launcher is not None:
            trainer.strategy.launcher.launch(lambda: None, trainer=trainer)
        yield


def placement(options: dict[str, Any]) -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    trainer = _planned(options)
    if trainer.world_size == 1:
        return 0, 1
    return trainer.global_rank, trainer.world_size


def side_trainer(
    options: dict[str, Any], title: str, callbacks: Sequence[Callback] = ()
) -> Trainer:
    """A Trainer for a model that is no run of its own: one device, and nothing written."""
    device, learned = device_for(placed(options)), learning_objects(options)
    return _trainer(
        {
            **DEFAULTS,
            **learned,
            **{k: options[k] for k in ("enable_progress_bar", "deterministic") if k in options},
            "accelerator": device.type,
            "devices": [device.index] if device.type == "cuda" else 1,
            "callbacks": [*learned.get("callbacks", ()), *callbacks],
            "logger": False,
            "enable_checkpointing": False,
            # Whatever cluster this process belongs to, this Trainer is alone.
            "plugins": [*learned.get("plugins", ()), LightningEnvironment()],
        },
        EpochBar(title, leave=False),
    )


def device_for(options: dict[str, Any]) -> torch.device:
    """The device that this process trains on. Bad options are refused here, before any work."""
    strategy = _planned(options).strategy
    if (
        type(strategy) is not SingleDeviceStrategy
        and getattr(strategy, "_start_method", "") != "popen"
    ):
        raise InputError("Runs work on one device, or with --trainer.strategy ddp.")
    return strategy.root_device


def fit(trainer: Trainer, module: Learner, data: DataModule, run: Run | None = None) -> None:
    """Fit, from the run's checkpoint if it has one."""
    checkpoint = run.checkpoint if run and run.checkpoint.exists() else None
    if isinstance(module, Classifier):
        module.work_in_bursts(trainer)
    with warnings.catch_warnings():
        # Lightning's advice on loaders, epochs and logging intervals does not apply to these runs.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*|.*returned `None`.*")
        try:
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        except MisconfigurationException as error:
            raise InputError(f"The --trainer options do not suit this run: {error}") from error
        except SIGTERMException as error:
            # Lightning's own exit code is 0.
            raise SystemExit(TERMINATED) from error
    if trainer.received_sigterm:
        raise SystemExit(TERMINATED)


def _planned(options: dict[str, Any]) -> Trainer:
    return _trainer({**DEFAULTS, **_instantiated(options), "logger": False}, None)


def _trainer(options: dict[str, Any], bar: EpochBar | None) -> Trainer:
    for library in ("pytorch", "fabric"):
        logging.getLogger(f"lightning.{library}").setLevel(logging.WARNING)
    callbacks = as_list(options.get("callbacks"))
    wanted = options.get("enable_progress_bar") is not False
    if bar and wanted and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(bar)
    try:
        with warnings.catch_warnings(action="ignore", category=PossibleUserWarning):
            return Trainer(**{**options, "callbacks": callbacks})
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"The --trainer options do not work: {error}") from error


def _instantiated(options: dict[str, Any]) -> dict[str, Any]:
    """Callbacks, loggers and strategies given by `class_path` become objects."""
    nested = {name: value for name, value in options.items() if "'class_path'" in repr(value)}
    if not nested:
        return options
    parser = ArgumentParser(exit_on_error=False)
    for name in nested:
        parser.add_argument(f"--{name}", type=get_type_hints(Trainer.__init__)[name])
    objects = parser.instantiate(parser.parse_object(copy.deepcopy(nested)))
    return options | {name: objects[name] for name in nested}

"""Lightning Trainers, from plain options."""

import copy
import logging
import os
import re
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, get_type_hints

import torch
from jsonargparse import ArgumentParser
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from ..core.errors import InputError
from ..datamodules import DataModule
from ..lightning_modules import Learner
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
_latest: dict[object, Trainer] = {}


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
    if isinstance(planned.strategy, DDPStrategy) and options.get("strategy") in (
        None,
        "auto",
        "ddp",
    ):
        # A network may have a head that the loss never uses, and a method may train only a part.
        options["strategy"] = "ddp_find_unused_parameters_true"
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
    rank, ranks = placement(options)
    with run.working() if rank == 0 else nullcontext():
        if ranks > 1:
            _start_ranks(options)
        yield


def _start_ranks(options: dict[str, Any]) -> None:
    """A Trainer starts and connects its ranks whenever it runs, so let one predict nothing."""
    quiet = {"callbacks": None, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = _planned(options | quiet)
    with unprompted():
        trainer.predict(_Idle(), [0])


class _Idle(LightningModule):
    def predict_step(self, batch: int) -> int:
        return batch


def refuse_spare_task(options: dict[str, Any]) -> None:
    """SLURM starts a command once per task. On one device, all would write the same run."""
    task = int(os.environ.get("SLURM_PROCID", 0))
    if task > 0 and placement(options)[1] == 1:
        raise InputError(
            f"SLURM's task {task} has nothing to do: the run uses one device, so task 0 does it "
            "all. Give srun --ntasks 1, or ask for one of --trainer.devices per task."
        )


def placement(options: dict[str, Any]) -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    trainer = _planned_once(options)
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
    trainer = _planned_once(options)
    strategy, asked = trainer.strategy, trainer.num_nodes * trainer.num_devices
    if type(strategy) is SingleDeviceStrategy:
        return strategy.root_device
    # Forked or spawned ranks exist only during `fit`, so they could not share the other work.
    forks = strategy.launcher is not None and strategy.launcher.is_interactive_compatible
    spawns = re.search("spawn|forkserver", str(options.get("strategy")))
    if forks or spawns or not isinstance(strategy, DDPStrategy):
        raise InputError("Runs work on one device, or with --trainer.strategy ddp.")
    if trainer.world_size != asked or trainer.local_rank >= trainer.num_devices:
        raise InputError(
            f"The job's {trainer.world_size} tasks do not match --trainer.num_nodes "
            f"{trainer.num_nodes} with --trainer.devices {trainer.num_devices}. Start one task per "
            "device, the same number on each node."
        )
    return strategy.root_device


def fit(trainer: Trainer, module: Learner, data: DataModule, run: Run | None = None) -> None:
    """Fit, from the run's checkpoint if it has one."""
    checkpoint = run.checkpoint if run and run.checkpoint.exists() else None
    module.work_in_bursts(trainer)
    with unprompted():
        try:
            trainer.fit(module, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        except MisconfigurationException as error:
            raise InputError(f"The --trainer options do not suit this run: {error}") from error
        except SIGTERMException as error:
            # Lightning's own exit code is 0.
            raise SystemExit(TERMINATED) from error
    if trainer.received_sigterm:
        raise SystemExit(TERMINATED)


@contextmanager
def unprompted() -> Iterator[None]:
    """Lightning does only what it is asked to. Make the Trainer first: this hides SLURM."""
    # Under SLURM it resumes from any `hpc_ckpt_*.ckpt` that it finds, except in a job of this name.
    with _variable("SLURM_JOB_NAME", "interactive"), warnings.catch_warnings():
        # Lightning's advice on loaders, epochs and logging intervals does not apply to these runs.
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*|.*returned `None`.*")
        yield


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _with_cluster(plugins: list[Any]) -> list[Any]:
    """Under SLURM, name the environment, since the one that Lightning would choose does not do."""
    chosen = any(isinstance(plugin, ClusterEnvironment) for plugin in plugins)
    if chosen or TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return plugins
    if os.environ["SLURM_NTASKS"] == "1":
        # A lone task starts its own ranks.
        return [*plugins, LightningEnvironment()]
    # Lightning refuses --ntasks unless this is set too. `device_for` checks the numbers instead.
    with _variable("SLURM_NTASKS_PER_NODE", "1"):
        # Requeueing would save a checkpoint that no run reads. A repeated command resumes anyway.
        return [*plugins, SLURMEnvironment(auto_requeue=False)]


def _planned(options: dict[str, Any]) -> Trainer:
    return _trainer({**DEFAULTS, **_instantiated(options), "logger": False}, None)


def _planned_once(options: dict[str, Any]) -> Trainer:
    """For looking at only. A command asks many times, and Lightning scans all packages for each."""
    key = repr(options), tuple(os.environ.items())
    if key not in _latest:
        _latest.clear()
        _latest[key] = _planned(options)
    return _latest[key]


def _trainer(options: dict[str, Any], bar: EpochBar | None) -> Trainer:
    for library in ("pytorch", "fabric"):
        logging.getLogger(f"lightning.{library}").setLevel(logging.WARNING)
    if not torch.cuda.is_available():
        # Lightning sets this. Adam would then search for a GPU's driver at every step.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    callbacks = as_list(options.get("callbacks"))
    wanted = options.get("enable_progress_bar") is not False
    if bar and wanted and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(bar)
    try:
        with warnings.catch_warnings(action="ignore", category=PossibleUserWarning):
            plugins = _with_cluster(as_list(options.get("plugins")))
            return Trainer(**{**options, "callbacks": callbacks, "plugins": plugins})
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

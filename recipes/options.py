"""The Trainer options that change what is learned, and so belong to a recipe."""

import inspect
from typing import Any

from lightning.pytorch import Callback, Trainer, callbacks
from lightning.pytorch.plugins import Precision

from ..core.errors import InputError
from ..core.settings import Spec, import_class, instantiate

SCALARS = (
    "accumulate_grad_batches",
    "fast_dev_run",
    "gradient_clip_algorithm",
    "gradient_clip_val",
    "limit_train_batches",
    "max_steps",
    "overfit_batches",
    "precision",
)
OBJECTS: dict[str, type] = {"callbacks": Callback, "plugins": Precision}
# These only watch, or end the run, which the recipe records as `stop_after`.
BYSTANDERS = (
    callbacks.Checkpoint,
    callbacks.DeviceStatsMonitor,
    callbacks.EarlyStopping,
    callbacks.LearningRateMonitor,
    callbacks.ModelSummary,
    callbacks.ProgressBar,
    callbacks.ThroughputMonitor,
    callbacks.Timer,
)


def learning_options(trainer: dict[str, Any]) -> dict[str, Any]:
    """Those of `trainer` that every other model of the recipe needs too."""
    defaults = inspect.signature(Trainer).parameters
    found = {
        name: trainer[name]
        for name in SCALARS
        if trainer.get(name) is not None and repr(trainer[name]) != repr(defaults[name].default)
    }
    if str(found.get("precision")) in ("32", "32-true"):
        del found["precision"]
    for name, base in OBJECTS.items():
        if specs := [spec for spec in as_list(trainer.get(name)) if _learns(spec, base)]:
            found[name] = specs
    return found


def learning_objects(options: dict[str, Any]) -> dict[str, Any]:
    """`learning_options` for one Trainer. They may be a manifest's, so no argument is imported."""
    return {
        name: [instantiate(s, OBJECTS[name]) for s in value] if name in OBJECTS else value
        for name, value in learning_options(options).items()
    }


def check_repeatable(options: dict[str, Any]) -> None:
    for spec in (spec for name in OBJECTS for spec in options.get(name, ())):
        parameters = inspect.signature(import_class(spec["class_path"], object)).parameters
        for name, value in spec.get("init_args", {}).items():
            kind = str(parameters[name].annotation) if name in parameters else ""
            if (
                value is not None
                and "Callable" in kind
                and "str" not in kind.partition("Callable")[0]
            ):
                raise InputError(
                    f"{spec['class_path']} takes a function as {name}, which references cannot be "
                    "given: a run folder names no code to call. Write a subclass that sets it."
                )


def as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _learns(spec: Spec, base: type) -> bool:
    if not isinstance(spec, dict):
        raise InputError(f"Give {type(spec).__name__} by its class_path, so that it can be saved.")
    cls = import_class(spec["class_path"], object)
    ours = cls.__module__.startswith("vestige.")
    return issubclass(cls, base) and not issubclass(cls, BYSTANDERS) and not ours

"""From the options of `train` and `adopt` to a way of training."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..auditing.utility import METRICS
from ..core.errors import InputError, listing
from ..core.settings import Spec, class_path
from ..datamodules import DataModule, LightningData, Table
from .lightning import LightningProject
from .options import learning_options
from .own import OwnTraining


def check_metric(metric: str | None) -> None:
    if metric is not None and metric not in METRICS:
        raise InputError(f"--metric must be one of {listing(METRICS, 20)}, not {metric!r}.")


def own_training(
    data: DataModule | None,
    recipe: Spec | str | None,
    lightning: Path | str | None,
    seed: int,
    built_in: dict[str, Any],
    *,
    lightning_script: str | None = None,
    last: bool = False,
    **details: Any,
) -> tuple[OwnTraining, DataModule]:
    """For `--recipe` or `--lightning`. `built_in` holds the options that they leave no room for."""
    built_in |= {name: details.pop(name, None) for name in ("pretrained", "freeze")}
    trainer = built_in.get("trainer") or {}
    built_in["trainer"] = learning_options(trainer) or trainer.get("max_epochs")
    if lightning:
        built_in |= {"recipe": recipe, "data": data}
    if given := [f"--{name}" for name, value in built_in.items() if value]:
        source = "The --lightning config" if lightning else "The --recipe"
        raise InputError(f"{source} decides how the model is trained. Leave out {listing(given)}.")
    if lightning:
        data = LightningData(config=Path(lightning), script=lightning_script)
        found = data.project.script
        # Named now, so that a script which is added later changes nothing.
        script = found.path.relative_to(Path.cwd()).as_posix() if found else None
        options = {"config": str(data.config), "script": script}
        data = replace(data, script=script)
        recipe = {"class_path": class_path(LightningProject), "init_args": options | {"last": last}}
    if data is None:
        raise InputError("--data is missing. Add, for example, --data Table --data.path train.csv.")
    if isinstance(data, Table) and not data.raw:
        data = replace(data, raw=True)
    assert recipe is not None
    spec = {"class_path": recipe} if isinstance(recipe, str) else recipe
    return OwnTraining.of(data, spec, seed, **details), data

"""Make a run folder of a model that was trained elsewhere."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..core.errors import InputError
from ..core.settings import Spec
from ..datamodules import DataModule
from ..evaluation import own_models, preflight
from ..evaluation.quality import utility_of
from ..lightning_modules import Classifier
from ..networks import find_taps
from ..networks.frozen import frozen_layers
from ..networks.running import has_layers
from ..networks.taps import find_head
from ..recipes import BuiltInTraining, OwnTraining, Training
from ..recipes.choice import check_metric, own_training
from ..recipes.model import RecipeModel
from ..recipes.own import files_digest
from ..recipes.trained import claim_original, deliver
from ..recipes.trainers import device_for, split_options
from ..store.hashing import weights_digest
from ..store.run import Run
from ..store.weights import file_and_key, locate_weights, misfits, read_checkpoint, weights_for

Adopted = tuple[Training, DataModule, nn.Module, list[object]]
"""The recipe, the data as the model reads it, the model, and what tells it from another."""


def adopt(
    data: DataModule | None = None,
    network: Spec | None = None,
    weights: Path | str = "",
    out: Path | str = "",
    *,
    recipe: Spec | str | None = None,
    lightning: Path | str | None = None,
    model: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    accuracy: float | None = None,
    seed: int = 0,
    **details: Any,
) -> Run:
    """Give one of `network`, `recipe` and `lightning`.

    `model` holds options of `Classifier`, and `details` are the command's other options.
    """
    if not (weights and out):
        raise InputError("adopt needs `weights` and `out`.")
    check_metric(details.get("metric"))
    # A link keeps its name, which may be all that shows the file's format.
    path, device = Path(weights).expanduser().absolute(), device_for(trainer or {})
    if network and not file_and_key(path)[0].exists():
        path = locate_weights(weights)
    file, start = file_and_key(path)[0], None
    if recipe or lightning:
        built_in = {"network": network, "model": model, "trainer": trainer}
        details |= {"suffix": "" if file.is_dir() else file.suffix, "last": file.stem[:4] == "last"}
        own, data = own_training(data, recipe, lightning, seed, built_in, **details)
        training, data, adopted, also = _own(own, data, path, accuracy, device)
        assert isinstance(training, OwnTraining) and isinstance(adopted, RecipeModel)
        start = own_models.examined(training, adopted.to("cpu"), data, device)
    elif data is None or network is None:
        raise InputError(
            "Say how the model was trained: --recipe my_project.Training or --network "
            "my_project.Net, each with --data, or --lightning config.yaml."
        )
    else:
        model, trainer, _ = split_options(model or {}, trainer or {})
        model = Classifier(nn.Identity(), **model).settings()
        options = {"network": network, "model": model, "trainer": trainer, "seed": seed, **details}
        training, data, adopted, also = _built_in(options, data, path, accuracy, device)

    taps, training = {}, replace(training, data=data.spec())
    if has_layers(adopted):
        x = data.example_for(adopted)
        training = replace(training, head=find_head(adopted, x, training.head))
        taps = find_taps(adopted, x, training.layers).layers
    shown = {"weights": str(path), "trainer": trainer or {}}
    run = claim_original("adopt", out, training, data, {"accuracy": accuracy}, also, **shown)
    if not run.finished:
        quality = utility_of(adopted, data, training.metric)
        about = {
            "test_accuracy": quality["accuracy"],
            "utility": quality,
            "taps": taps,
            "start": start,
        }
        run.finish(deliver(run, training, adopted, data), "done", source=str(file), **about)
    return run


def _built_in(
    options: dict[str, Any],
    data: DataModule,
    path: Path,
    accuracy: float | None,
    device: torch.device,
) -> Adopted:
    problems, checkpoint, recipe, adopted = preflight.Problems(), None, None, None
    with problems.noting():
        checkpoint = read_checkpoint(file_and_key(path)[0])
    with problems.noting():
        recipe = BuiltInTraining.of(data, **options)
    readable = False
    with problems.noting():
        problems += preflight.held_out(data)
        readable = True
    if recipe is not None and checkpoint is not None:
        # Without the data, a network that is told its own sizes can still be checked.
        with problems.noting() if readable else suppress(InputError):
            adopted = recipe.new_network(data if readable else None, 0)
            state = weights_for(adopted, path)
            problems += (unfit := misfits(state, adopted.state_dict()))
            if readable:
                recipe.check_network(adopted, data)
            if readable and not unfit:
                problems += preflight.starts_untrained(adopted, state)
                if frozen_layers(adopted):
                    problems += preflight.stayed_frozen(adopted, recipe.new_network(data, 1), state)
                if not preflight.kept_statistics(adopted, state):
                    recipe = replace(recipe, frozen_statistics=False)
                adopted = recipe.network_with(data, state)
                data, questions = preflight.as_trained(adopted.to(device), data)
                problems += questions or preflight.behaviour(adopted, data, accuracy)
    problems.raise_any()
    assert recipe is not None
    assert adopted is not None
    return recipe, data, adopted, [recipe.trainer, weights_digest(adopted.state_dict())]


def _own(
    recipe: OwnTraining, data: DataModule, path: Path, accuracy: float | None, device: torch.device
) -> Adopted:
    problems = preflight.Problems(preflight.held_out(data))
    hashed = files_digest([file_and_key(path)[0]])
    adopted = recipe.load(path, data, hashed)
    problems += recipe.code.disagreements(path)
    if recipe.shows_start and has_layers(adopted) and (start := recipe.untrained(data, 0)):
        problems += own_models.starts_as_adopted(start, adopted)
    names = [str(name) for name in adopted.recipe.class_names(adopted.model) or ()]
    reordered = names != data.records.classes and sorted(names) == sorted(data.records.classes)
    if reordered and hasattr(data, "classes"):
        data = replace(data, classes=tuple(names))  # type: ignore[call-arg]
    recipe = own_models.with_activation(recipe, adopted, data)
    data, questions = preflight.as_trained(adopted.to(device), data)
    problems += questions or preflight.behaviour(adopted, data, accuracy)
    problems.raise_any()
    return recipe, data, adopted, [hashed]

"""What must hold of a model from the user's own recipe, before anything rests on it."""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import nn

from ..core.errors import InputError
from ..core.inputs import same_inputs
from ..core.settings import Spec, import_class
from ..datamodules import DataModule
from ..datamodules.sampling import sample
from ..lightning_modules import Retrain, Unlearner
from ..lightning_modules.outcome import same_parameters
from ..lightning_modules.refitting import other_buffers
from ..networks.running import has_layers
from ..networks.taps import check_layers
from ..recipes import OwnTraining, Training
from ..recipes.model import RecipeModel
from ..store.manifest import Start
from .observe import logits_of
from .preflight import Problems
from .references import references, train_all
from .start import shuffled_fit, start_of

ROWS = 256
TRIAL_ROWS = 32
# A network in new preprocessing must keep this share of its predictions.
AGREEMENT = 0.95


def retrains_itself(recipe: Training, method: Spec) -> bool:
    cls = import_class(method["class_path"], Unlearner)
    return isinstance(recipe, OwnTraining) and issubclass(cls, Retrain)


def with_activation(recipe: OwnTraining, model: RecipeModel, data: DataModule) -> OwnTraining:
    """One column may hold logits, probabilities or their logarithms. Many rows show which."""
    scores = model.scores(data, sample(data.records, data.rows.retain, 8 * ROWS, "activation"))
    if scores.shape[1] == 1 and scores.min() >= 0 and scores.max() <= 1:
        model.activation = "sigmoid"
    # The logits of a rare class can all be negative too, but do not crowd up to 0.
    elif scores.shape[1] == 1 and -0.1 < scores.max() <= 0:
        model.activation = "log_sigmoid"
    return replace(recipe, activation=model.activation)


def examined(
    recipe: OwnTraining, model: RecipeModel, data: DataModule, device: torch.device
) -> Start | None:
    """Refuse a recipe that is unsound. What is found of a closed `fit` holds for later requests."""
    Problems(_problems_with(recipe, model, data)).raise_any()
    if recipe.shows_start:
        # Whether such weights know the rows is a question for each request.
        few = sample(data.records, data.rows.retain, max(TRIAL_ROWS, 2 * data.num_classes), "trial")
        train_all(recipe, data, [(few, 0)], {"accelerator": device.type}, "Check of the recipe")
        return None
    start = start_of(recipe, data, model, device)
    if start.doubt:
        raise InputError(start.doubt.reason)
    return start


def _problems_with(recipe: OwnTraining, model: RecipeModel, data: DataModule) -> list[str]:
    """Try each of the recipe's methods, so that none fails one command later."""
    rows, name, problems = data.rows.retain[:ROWS], type(recipe.code).__name__, []
    own = model.logits(data, rows)
    if not _same(own, model.logits(data, rows)):
        return [f"{name}.logits gives other scores each time. Put the model in eval mode there."]
    if has_layers(model):
        if not _same(own, logits_of(model, data, rows)):
            problems.append(
                f"The network that {name}.expose gives does not return what {name}.logits does. "
                "Expose the whole network, with its inputs fully prepared."
            )
        check_layers(model, data.example_for(model), recipe.layers, recipe.head)
    with TemporaryDirectory() as folder:
        recipe.save(model, Path(folder))
        if not _same(own, recipe.restore(Path(folder), data).logits(data, rows)):
            problems.append(f"{name}.load does not give back the model that {name}.save wrote.")
    return problems


def starts_as_adopted(start: nn.Module, adopted: nn.Module) -> list[str]:
    if not same_parameters(start, adopted):
        return []
    return [
        "Training starts from the adopted model itself, so no retrain would forget anything. Name "
        "the weights from before your data was seen."
    ]


def check_delivered(
    recipe: OwnTraining, network: nn.Module, folder: Path, files: str, data: DataModule
) -> None:
    """What was saved must be what was unlearned."""
    rows = data.rows.retain[:ROWS]
    saved = recipe.load(folder / f"model{recipe.suffix}", data, files)
    if not _same(logits_of(network, data, rows), saved.logits(data, rows)):
        raise InputError(
            f"The saved model is not the one that was unlearned. {type(recipe.code).__name__}"
            ".expose must return the model's own network, and not a copy."
        )


def in_new_preprocessing(
    recipe: Training,
    model: nn.Module,
    data: DataModule,
    trainer: dict[str, Any],
    device: torch.device,
) -> nn.Module:
    """The model's weights, with all else that its recipe fits taken from the retained rows.

    Only `fit` can fit those, so where there are any, this trains the first reference.
    """
    if not isinstance(recipe, OwnTraining) or recipe.shows_start or not has_layers(model):
        return model
    rows, other = data.rows.retain[:ROWS], shuffled_fit(recipe, data, 0, device).network
    x = (data.for_network(one).inputs(rows) for one in (model, other))
    buffers = (list(other_buffers(one).values()) for one in (model, other))
    if same_inputs(*x) and all(map(same_inputs, *buffers)):
        return model
    print("The recipe fits its preprocessing, so one training must fit it anew.", file=sys.stderr)
    new = references(recipe, data, 1, trainer)[0].network
    state, own = model.state_dict(), new.state_dict()
    if all(name in state and state[name].shape == value.shape for name, value in own.items()):
        new.load_state_dict(state | other_buffers(new))
        before, after = (logits_of(one, data, rows).argmax(1) for one in (model, new))
        if (before == after).mean() >= AGREEMENT:
            return new
    raise InputError(
        "Without the forgotten rows, the recipe's preprocessing changes so much that the old "
        "weights no longer fit it. Use Retrain."
    )


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.allclose(softmax(one, 1), softmax(other, 1), atol=2e-3)

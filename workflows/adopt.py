"""Make a run folder of a model that was trained elsewhere."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import nn

from ..datamodules import DataModule
from ..lightning_modules import Classifier
from ..networks import find_taps
from ..networks.taps import find_head
from ..store.errors import InputError
from ..store.files import snapshot
from ..store.hashing import weights_digest
from ..store.run import Run
from ..store.settings import Spec
from ..store.weights import misfits, read_state, without_prefix
from . import preflight
from .lineage import describe, save_preprocessing
from .recipe import Recipe
from .trainers import device_for, split_options


def adopt(
    data: DataModule,
    network: Spec,
    weights: Path | str,
    out: Path | str,
    *,
    model: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    accuracy: float | None = None,
    seed: int = 0,
    **details: Any,
) -> Run:
    """`model` is the recipe that trained the weights, and `details` are those of `Recipe.of`."""
    model, trainer, _ = split_options(model or {}, trainer or {})
    model = Classifier(nn.Identity(), **model).settings()
    path, device = Path(weights).expanduser().resolve(), device_for(trainer)
    problems, state, recipe, adopted = preflight.Problems(), None, None, None
    with problems.noting():
        state = read_state(path)
    with problems.noting():
        recipe = Recipe.of(data, network, model, trainer, seed, **details)
    readable = False
    with problems.noting():
        problems += preflight.held_out(data)
        readable = True
    if recipe is not None and state is not None:
        # Without the data, a network that is told its own sizes can still be checked.
        with problems.noting() if readable else suppress(InputError):
            adopted = recipe.new_network(data if readable else None, 0)
            state = without_prefix(state, adopted.state_dict())
            problems += (unfit := misfits(state, adopted.state_dict()))
            if readable:
                recipe.check_network(adopted, data)
            if readable and not unfit:
                problems += preflight.starts_untrained(adopted, state)
                adopted.load_state_dict(state)
                problems += preflight.behaviour(adopted.to(device), data, accuracy)
    problems.raise_any()
    assert recipe is not None
    assert adopted is not None

    x = data.inputs(data.rows.train[:2], device)
    recipe = replace(recipe, head=recipe.head or find_head(adopted, x))
    state = snapshot(adopted.state_dict())
    config = {"seed_everything": seed, **recipe.config(), "accuracy": accuracy}
    run = Run.claim(
        out,
        identity=[{**config, "data": describe(data)}, recipe.trainer, weights_digest(state)],
        config={**config, "weights": str(path), "trainer": trainer},
        command="adopt",
        seed=seed,
        recipe=asdict(recipe),
        data=describe(data),
        lineage=[],
        requests=[],
    )
    if not run.finished:
        save_preprocessing(data, run)
        run.finish(
            state,
            "done",
            source=str(path),
            cost={},
            taps=find_taps(adopted, x, recipe.layers).layers,
            test_accuracy=preflight.accuracy_on(adopted, data, data.rows.test),
        )
    return run


def read_candidate(path: Path, recipe: Recipe, data: DataModule) -> nn.Module:
    """Someone else's weights, in the recipe's network."""
    network = recipe.new_network(data, 0)
    state = without_prefix(read_state(path), network.state_dict())
    if problems := misfits(state, network.state_dict()):
        raise InputError(f"{path} does not fit the original's network. {' '.join(problems)}")
    network.load_state_dict(state)
    return network

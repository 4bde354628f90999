"""Make a run folder of a model that was trained elsewhere."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from torch import nn

from ..core.errors import InputError
from ..core.settings import Spec
from ..datamodules import DataModule
from ..evaluation import preflight
from ..lightning_modules import Classifier
from ..networks import find_taps, preprocessing_of
from ..networks.taps import find_head
from ..recipes import BuiltInRecipe
from ..recipes.trained import describe
from ..recipes.trainers import device_for, split_options
from ..store.files import snapshot
from ..store.hashing import weights_digest
from ..store.run import Run
from ..store.weights import file_and_key, misfits, read_checkpoint, weights_for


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
    """`model` holds options of `Classifier`, and `details` those of `BuiltInRecipe.of`."""
    model, trainer, _ = split_options(model or {}, trainer or {})
    model = Classifier(nn.Identity(), **model).settings()
    path, device = Path(weights).expanduser().resolve(), device_for(trainer)
    problems, checkpoint, recipe, adopted = preflight.Problems(), None, None, None
    with problems.noting():
        checkpoint = read_checkpoint(file_and_key(path)[0])
    with problems.noting():
        recipe = BuiltInRecipe.of(data, network, model, trainer, seed, **details)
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
                adopted.load_state_dict(state)
                data, questions = preflight.as_trained(adopted.to(device), data)
                problems += questions or preflight.behaviour(adopted, data, accuracy)
    problems.raise_any()
    assert recipe is not None
    assert adopted is not None

    x = data.example_for(adopted)
    recipe = replace(recipe, data=data.spec(), head=find_head(adopted, x, recipe.head))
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
        run.finish(
            state,
            preprocessing_of(adopted),
            "done",
            source=str(file_and_key(path)[0]),
            cost={},
            taps=find_taps(adopted, x, recipe.layers).layers,
            test_accuracy=preflight.accuracy_on(adopted, data, data.rows.test),
        )
    return run

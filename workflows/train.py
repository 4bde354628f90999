"""Train the original model."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..callbacks import History
from ..callbacks.observe import logits_of
from ..datamodules import DataModule
from ..lightning_modules import Classifier
from ..store.files import snapshot
from ..store.run import Run
from ..store.settings import Spec
from .lineage import describe
from .recipe import Recipe
from .trainers import RECIPE_OPTIONS, device_for, fit, run_trainer, split_options


def train(
    data: DataModule,
    network: Spec,
    out: Path | str,
    *,
    model: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    layers: list[str] | None = None,
    seed: int = 0,
) -> Run:
    """Train `network` on `data` with the options of `Classifier` in `model`, into a run folder."""
    model, trainer, lasting = split_options(model or {}, trainer or {})
    device = device_for(trainer)
    learned = {name: value for name, value in trainer.items() if name in RECIPE_OPTIONS}
    recipe = Recipe(data.spec(), network, model, seed, learned, layers)
    module = Classifier(recipe.new_network(data, seed), seed=seed, **model)
    recipe = replace(recipe, model=module.settings())
    recipe.check_network(module.network, data)

    config = {"seed_everything": seed, "data": recipe.data, "network": network}
    config |= {"model": recipe.model, "layers": layers}
    run = Run.claim(
        out,
        identity=[{**config, "data": describe(data)}, lasting],
        config={**config, "trainer": trainer},
        command="train",
        seed=seed,
        recipe=asdict(recipe),
        data=describe(data),
        lineage=[],
        requests=[],
    )
    if run.finished:
        return run

    lightning = run_trainer(trainer, run, "Training", [History(run.path / "metrics.csv")])
    fit(lightning, module, data, run)
    if lightning.is_global_zero:
        epochs, rows = module.kept["epochs"], data.rows.test
        if epochs < module.total_epochs:
            # References must train for as long as the original did.
            recipe = replace(recipe, model={**recipe.model, "stop_after": epochs})
        predicted = logits_of(module.network.to(device), data, rows).argmax(1)
        run.finish(
            snapshot(module.network.state_dict()),
            "diverged" if module.diverged else "done",
            recipe=asdict(recipe),
            epoch=epochs,
            cost={"seconds": module.kept["seconds"]},
            test_accuracy=float((predicted == data.records.y[rows]).mean()),
        )
    return run

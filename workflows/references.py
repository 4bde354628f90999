"""Reference and shadow models. Each is trained once, and then comes from the cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ..callbacks.shadows import SHADOWS, Shadow
from ..datamodules import DataModule
from ..datamodules.sampling import partition
from ..lightning_modules import Classifier
from ..networks.building import identity_of
from ..store import cache
from ..store.errors import InputError, RunError
from ..store.files import read_json, read_tensors, snapshot, write_json, write_tensors
from ..store.hashing import derive_seed, digest
from .recipe import Recipe
from .trainers import PLACEMENT_OPTIONS, fit, side_trainer

# The MIA-defence paper fits its forest on this share of the shadow rows.
FITTED = 0.8


@dataclass(frozen=True)
class Reference:
    network: nn.Module
    seed: int
    seconds: float
    path: Path


def references(
    recipe: Recipe, data: DataModule, count: int, trainer: dict[str, Any] | None = None
) -> list[Reference]:
    """Models trained with the original's recipe and new seeds, on the retain set alone."""
    check_count(count)
    jobs = [(data.rows.retain, derive_seed(recipe.seed, "reference", k)) for k in range(count)]
    return train_all(recipe, data, jobs, trainer or {}, "Reference")


def check_count(count: int) -> None:
    if not 0 <= count <= 1000:
        raise InputError(f"--references must lie between 0 and 1000, not {count}.")


def shadows(
    recipe: Recipe, data: DataModule, trainer: dict[str, Any] | None = None
) -> list[Shadow]:
    """Models on random halves of the shadow pool; none if the data reserves no pool."""
    if len(data.rows.shadow) < 2:
        return []
    seeds = [derive_seed(recipe.seed, "shadow", k) for k in range(SHADOWS)]
    halves = [partition(data.records, data.rows.shadow, [0.5], seed) for seed in seeds]
    jobs = [(half[0], seed) for half, seed in zip(halves, seeds, strict=True)]
    models = train_all(recipe, data, jobs, trainer or {}, "Shadow")
    return [
        Shadow(model.network, *(partition(data.records, s, [FITTED], seed, "fit")[0] for s in half))
        for model, half, seed in zip(models, halves, seeds, strict=True)
    ]


def train_all(
    recipe: Recipe,
    data: DataModule,
    jobs: list[tuple[np.ndarray, int]],
    trainer: dict[str, Any],
    title: str,
) -> list[Reference]:
    """One model for each pair of training rows and seed."""
    options = {k: v for k, v in trainer.items() if k in PLACEMENT_OPTIONS} | recipe.trainer
    return [
        _fetch(recipe, data.training_on(rows), seed, options, f"{title} {number}/{len(jobs)}")
        for number, (rows, seed) in enumerate(jobs, 1)
    ]


def _fetch(
    recipe: Recipe, data: DataModule, seed: int, options: dict[str, Any], title: str
) -> Reference:
    network = recipe.new_network(data, seed)

    def build(folder: Path) -> str:
        module = Classifier(network, seed=seed, **recipe.model)
        fit(side_trainer(options, title), module, data)
        if module.diverged:
            raise RunError(f"{title} diverged, so the training recipe is unstable. Lower its rate.")
        write_tensors(folder / "weights.pt", snapshot(network.state_dict()))
        write_json(folder / "cost.json", {"seconds": module.kept["seconds"]})
        return data.records.fingerprint

    learned = [recipe.model, recipe.trainer, seed, digest(data.rows.train)]
    folder = cache.fetch("models", [data.fingerprint, identity_of(network), *learned], build)
    network.load_state_dict(read_tensors(folder / "weights.pt"))
    seconds = read_json(folder / "cost.json")["seconds"]
    return Reference(network.eval(), seed, seconds, folder / "weights.pt")

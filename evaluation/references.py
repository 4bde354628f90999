"""Reference and shadow models. Each is trained once, and then comes from the cache."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ..core.errors import InputError, RunError
from ..datamodules import DataModule
from ..datamodules.sampling import partition
from ..lightning_modules import Classifier
from ..lightning_modules.stacked import StackedClassifier
from ..networks.stacking import Stack, stack
from ..recipes import BuiltInRecipe
from ..recipes.options import learning_options
from ..recipes.trainers import device_for, fit, placed, placement, side_trainer
from ..store import cache
from ..store.files import read_json, read_tensors, snapshot, write_json, write_tensors
from ..store.hashing import derive_seed
from .shadows import SHADOWS, Shadow

# The MIA-defence paper fits its forest on this share of the shadow rows.
FITTED = 0.8
# Past this many weights, arithmetic is the whole cost of a step, and a stack gains nothing.
STACKED_WEIGHTS = {"cpu": 10**6, "cuda": 2 * 10**7}
MOST_MEMBERS = 16


@dataclass(frozen=True)
class Reference:
    """`seconds` is its share of the training time, and `stacked` whether it was shared."""

    network: nn.Module
    seed: int
    seconds: float
    stacked: bool
    path: Path


@dataclass(frozen=True, eq=False)
class Job:
    """`data` has the job's training rows, and what is fitted on them."""

    data: DataModule
    seed: int
    network: nn.Module
    key: object

    @property
    def rows(self) -> np.ndarray:
        return self.data.rows.retain


def references(
    recipe: BuiltInRecipe, data: DataModule, count: int, trainer: dict[str, Any] | None = None
) -> list[Reference]:
    """Models trained with the original's recipe and new seeds, on the retain set alone."""
    check_count(count)
    jobs = [(data.rows.retain, derive_seed(recipe.seed, "reference", k)) for k in range(count)]
    return train_all(recipe, data, jobs, trainer or {}, "Reference")


def check_count(count: int) -> None:
    if not 0 <= count <= 1000:
        raise InputError(f"--references must lie between 0 and 1000, not {count}.")


def shadows(
    recipe: BuiltInRecipe, data: DataModule, trainer: dict[str, Any] | None = None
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
    recipe: BuiltInRecipe,
    data: DataModule,
    pairs: list[tuple[np.ndarray, int]],
    trainer: dict[str, Any],
    title: str,
) -> list[Reference]:
    """One model for each pair of training rows and seed."""
    options, jobs = placed(trainer), []
    device = device_for(options)
    for rows, seed in pairs:
        own = recipe.prepared(data.training_on(rows))
        network = recipe.new_network(own, seed)
        jobs.append(Job(own, seed, network, recipe.key(network, own, seed, device)))
    rank, ranks = placement(options)
    # Each rank starts on its own share, and then finds the others' done or waits for them.
    for turn in range(ranks):
        for group in _groups(jobs[(rank + turn) % ranks :: ranks], recipe, options):
            with ExitStack() as locks:
                for job in group:
                    locks.enter_context(cache.lock("models", job.key))
                if missing := [
                    j for j in group if not cache.is_whole(cache.locate("models", j.key))
                ]:
                    numbers = ", ".join(str(jobs.index(job) + 1) for job in missing)
                    _train(missing, recipe, options, f"{title} {numbers} of {len(jobs)}")
    return [_load(job) for job in jobs]


def _groups(jobs: list[Job], recipe: BuiltInRecipe, options: dict[str, Any]) -> list[list[Job]]:
    """Jobs that can share a stack go together."""
    alike = defaultdict(list)
    for job in jobs:
        fitted = job.data.preprocessing
        alike[len(job.rows), fitted and fitted.fingerprint].append(job)
    groups = list(alike.values())
    if not groups or _stack(groups[0][:2], recipe, options) is None:
        return [[job] for job in jobs]
    return [g[at : at + MOST_MEMBERS] for g in groups for at in range(0, len(g), MOST_MEMBERS)]


def _stack(jobs: list[Job], recipe: BuiltInRecipe, options: dict[str, Any]) -> Stack | None:
    data = jobs[0].data
    weights = sum(weight.numel() for weight in jobs[0].network.parameters())
    # Clipping, for one, would couple the members.
    plain = not (recipe.trainer or recipe.model.get("clip_norm") or data.augments)
    if (
        not plain
        or weights > STACKED_WEIGHTS.get(device_for(options).type, 0)
        or len(jobs[0].rows) < 4
    ):
        return None
    return stack([job.network for job in jobs], data.inputs(jobs[0].rows[:4]))


def _train(jobs: list[Job], recipe: BuiltInRecipe, options: dict[str, Any], title: str) -> None:
    stacked = _stack(jobs, recipe, options)
    if stacked is None and len(jobs) > 1:
        for job in jobs:
            _train([job], recipe, options, title)
        return
    if stacked is None:
        module = Classifier(jobs[0].network, seed=jobs[0].seed, **recipe.model)
    else:
        module = StackedClassifier(
            stacked, jobs=[(j.rows, j.seed) for j in jobs], seed=0, **recipe.model
        )
    data = jobs[0].data
    fit(side_trainer(learning_options(recipe.trainer) | options, title), module, data)
    if module.diverged:
        raise RunError(f"{title} diverged, so the training recipe is unstable. Lower its rate.")
    cost = {"seconds": module.resume_state["seconds"] / len(jobs), "stacked": len(jobs) > 1}
    for k, job in enumerate(jobs):
        state = job.network.state_dict() if stacked is None else stacked.member_state(k)

        def store(folder: Path, state: dict = state) -> str:
            write_tensors(folder / "weights.pt", snapshot(state))
            write_json(folder / "cost.json", cost)
            return data.records.fingerprint

        cache.fetch("models", job.key, store)


def _load(job: Job) -> Reference:
    folder = cache.locate("models", job.key)
    job.network.load_state_dict(read_tensors(folder / "weights.pt"))
    cost = read_json(folder / "cost.json")
    return Reference(job.network.eval(), job.seed, **cost, path=folder / "weights.pt")

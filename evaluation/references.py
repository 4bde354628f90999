"""Reference and shadow models. Each is trained once, and then comes from the cache."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, overload

import numpy as np
from torch import nn

from ..core.errors import InputError
from ..core.imports import in_a_command
from ..core.watching import Opened, among, opened_files, users_files
from ..datamodules import DataModule
from ..datamodules.sampling import partition
from ..recipes import Training
from ..recipes.trainers import device_for, placed, placement
from ..recipes.training import Job, Result
from ..store import cache
from ..store.code import users_modules
from ..store.files import read_json, write_json
from ..store.hashing import derive_seed, digest
from .shadows import SHADOWS, Shadow
from .side_by_side import side_by_side

REFERENCES = 6
# The MIA-defence paper fits its forest on this share of the shadow rows.
FITTED = 0.8


@dataclass(frozen=True)
class Reference:
    """A model in the cache.

    Attributes:
        seconds: Its share of the training time, and `stack` the seeds that shared it, if any.
        opened: The data's files that its training opened by itself, and `read` the user's others.
    """

    recipe: Training
    job: Job
    path: Path
    seconds: float
    stack: list[int]
    opened: list[str]
    read: Opened

    @property
    def seed(self) -> int:
        return self.job.seed

    @property
    def network(self) -> nn.Module:
        """Loaded anew each time, so that many references take no more memory than one."""
        return self.recipe.restore(self.path, self.job.data)


@dataclass(frozen=True)
class Networks(Sequence[nn.Module]):
    """The networks of some references, each loaded when it is asked for."""

    references: Sequence[Reference]

    def __len__(self) -> int:
        return len(self.references)

    @overload
    def __getitem__(self, at: int) -> nn.Module: ...
    @overload
    def __getitem__(self, at: slice) -> "Networks": ...
    def __getitem__(self, at: int | slice) -> Any:
        found = self.references[at]
        return found.network if isinstance(found, Reference) else Networks(found)


def references(
    recipe: Training,
    data: DataModule,
    count: int,
    trainer: dict[str, Any] | None = None,
    shard: tuple[int, int] = (0, 1),
) -> list[Reference]:
    """Models trained with the original's recipe and new seeds, on the retain set alone."""
    check_count(count)
    jobs = [(data.rows.retain, derive_seed(recipe.seed, "reference", k)) for k in range(count)]
    return train_all(recipe, data, jobs[shard[0] :: shard[1]], trainer or {}, "Reference")


def check_count(count: int | None) -> None:
    if count is None or not 0 <= count <= 1000:
        raise InputError(f"--references must lie between 0 and 1000, not {count}.")


def shadows(
    recipe: Training, data: DataModule, trainer: dict[str, Any] | None = None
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
    recipe: Training,
    data: DataModule,
    pairs: list[tuple[np.ndarray, int]],
    trainer: dict[str, Any],
    title: str,
) -> list[Reference]:
    """One model for each pair of training rows and seed."""
    options, jobs = placed(trainer), []
    device = device_for(options)
    known: dict[str, tuple[DataModule, str]] = {}
    for rows, seed in pairs:
        if (same := digest(rows)) not in known:
            own = recipe.prepared(data.training_on(rows))
            # A job may be sent to another process, and a Trainer cannot.
            own.trainer = None
            known[same] = own, digest(recipe.key(own, device))
        jobs.append(Job(known[same][0], seed, [known[same][1], seed]))
    rank, ranks = placement(options)
    # Each rank starts on its own share, and then finds the others' done or waits for them.
    for turn in range(ranks) if _to_train(jobs) else ():
        groups = recipe.groups(jobs[(rank + turn) % ranks :: ranks], options)
        tasks = [partial(_train, recipe, g, options, _name(title, g, jobs)) for g in groups]
        # A new process would not know what a script has done to the user's modules.
        portable = in_a_command() or not users_modules([*recipe.modules(), type(data).__module__])
        allowed = device.type == "cpu" and ranks == 1 and portable
        side_by_side(tasks, allowed, carried=getattr(data.records.x, "nbytes", 0))
    folders = (cache.locate("models", job.key) for job in jobs)
    return [
        Reference(recipe, job, folder, **read_json(folder / "cost.json"))
        for job, folder in zip(jobs, folders, strict=True)
    ]


def _name(title: str, group: list[Job], jobs: list[Job]) -> str:
    numbers = ", ".join(str(jobs.index(job) + 1) for job in group)
    return f"{title} {numbers} of {len(jobs)}" if len(jobs) > 1 else title


def _train(recipe: Training, group: list[Job], options: dict[str, Any], name: str) -> bool:
    """Whether the training used no file of its own, such as a checkpoint of its best epoch."""
    with ExitStack() as locks:
        for job in group:
            locks.enter_context(cache.lock("models", job.key))
        if not (missing := _to_train(group)):
            return True
        with opened_files(scratch := set[str]()) as opened:
            results = list(recipe.train(missing, options, name))
            sources = list(map(str, among(opened, missing[0].data.sources())))
            files = {"opened": sources, "read": users_files(opened)}
            for result in results:
                _store(recipe, result, files, missing)
    return all(Path(file).is_relative_to(cache.root()) for file in scratch)


def _to_train(group: list[Job]) -> list[Job]:
    """Rounding depends on a stack's size, so one that was stored in part is trained again whole."""
    folders = {job: cache.locate("models", job.key) for job in group}
    missing = {job.seed for job, folder in folders.items() if not cache.is_whole(folder)}
    return [
        job
        for job, folder in folders.items()
        if job.seed in missing or missing & set(read_json(folder / "cost.json")["stack"])
    ]


def _store(recipe: Training, result: Result, files: dict[str, Any], together: list[Job]) -> None:
    def build(folder: Path) -> str:
        recipe.save(result.network, folder)
        about = {"seconds": result.seconds, "stack": [j.seed for j in together if result.stacked]}
        write_json(folder / "cost.json", about | files)
        return result.job.data.records.fingerprint

    cache.fetch("models", result.job.key, build)

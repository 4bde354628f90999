"""Training by a `Recipe`: the user's own code, or one that Vestige ships."""

import copy
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch import seed_everything
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from ..core.errors import InputError, listing
from ..core.settings import Settings, Spec, import_class, instantiate
from ..core.task import Activation
from ..core.watching import Opened, opened_files
from ..datamodules import DataModule, Table
from ..datamodules.sampling import sample
from ..lightning_modules import Retrain, Unlearner
from ..lightning_modules.cost import Outline
from ..networks.frozen import frozen_layers, keep_frozen, with_statistics
from ..networks.running import has_layers
from ..store.code import code_digest
from ..store.files import PARTIAL
from ..store.hashing import digest, file_hashes, weights_digest
from ..store.manifest import Saved
from ..store.run import Run
from .model import RecipeModel, rows_for, users_code
from .recipe import Recipe
from .training import Job, Result, Training

METHODS = ("fit", "logits", "save", "load")
# Where a `RecipeModel` keeps the network.
EXPOSED = "network."
# What a run folder, a report and a cache entry keep for themselves.
RESERVED = {"manifest.json", "config.yaml", "metrics.csv", "report.json", "entry.json", "cost.json"}


@dataclass(frozen=True, kw_only=True)
class OwnTraining(Training):
    """Calls the recipe, and trains nothing itself.

    Attributes:
        suffix: Of the model's file.
        activation: What the recipe's `logits` has applied, if it gives one column.
    """

    recipe: Spec
    suffix: str = ""
    activation: Activation | None = None

    @property
    def code(self) -> Recipe:
        return self._constructed[0]

    @cached_property
    def _constructed(self) -> tuple[Recipe, Opened]:
        with opened_files() as opened:
            return instantiate(self.recipe, Recipe), opened

    @cached_property
    def _loader(self) -> Recipe:
        """Whatever `load` keeps on its recipe must be out of the reach of a retrain."""
        return instantiate(self.recipe, Recipe)

    def opened_before(self) -> Opened:
        return self._constructed[1] | super().opened_before()

    @classmethod
    def of(cls, data: DataModule, recipe: Spec, seed: int, **details: Any) -> Self:
        """`layers` and `head` name modules of the network that the recipe exposes."""
        code = instantiate(recipe, Recipe)
        if missing := [m for m in METHODS if getattr(type(code), m) is getattr(Recipe, m)]:
            raise InputError(f"{recipe['class_path']} lacks the methods {listing(missing)}.")
        head, layers = details.get("head"), details.get("layers")
        details["head"] = head and f"{EXPOSED}{head.removeprefix(EXPOSED)}"
        details["layers"] = layers and [f"{EXPOSED}{n.removeprefix(EXPOSED)}" for n in layers]
        spec = code.spec() if isinstance(code, Settings) else recipe
        details.setdefault("suffix", code.suffix)
        return cls(data=data.spec(), seed=seed, recipe=spec, **details)

    @property
    def shows_start(self) -> bool:
        return self.code.weights_only and self.has_untrained

    @property
    def has_untrained(self) -> bool:
        return type(self.code).untrained is not Recipe.untrained

    @property
    def reads_data(self) -> bool:
        return self.code.reads_data

    def config(self) -> dict[str, Any]:
        return super().config() | {"recipe": self.recipe}

    def modules(self) -> list[str]:
        return [self.recipe["class_path"].rpartition(".")[0], *getattr(self.code, "modules", ())]

    def key(self, data: DataModule, device: torch.device) -> object:
        rows, start = data.rows, self.untrained(data, 0)
        given = digest(rows.retain, rows.validation, data.records.y)
        weights = start and weights_digest(start.state_dict())
        spec = [self.recipe, self.suffix, code_digest(self.modules()), weights]
        return [spec, device.type, data.fingerprint, data.code(), given]

    def unlearner(
        self, spec: Spec, network: nn.Module, data: DataModule, seed: int
    ) -> tuple[Unlearner, DataModule]:
        cls = import_class(spec["class_path"], Unlearner)
        if issubclass(cls, Retrain):
            raise InputError("Only the recipe's own `fit` can retrain its model.")
        if cls.exact and not (self.has_untrained and has_layers(network)):
            raise InputError(
                f"{cls.__name__} trains the recipe's network from the start, so "
                f"{type(self.code).__name__} needs the methods `expose` and `untrained`. Add them, "
                "or use Retrain."
            )
        return super().unlearner(spec, network, data, seed)

    def outline(self, data: DataModule) -> Outline | None:
        epochs, size = (getattr(self.code, name, None) for name in ("epochs", "batch_size"))
        if not isinstance(epochs, int | float) or epochs <= 0:
            return None
        return Outline(epochs, size) if isinstance(size, int) and size > 0 else Outline(epochs)

    def train(self, jobs: Sequence[Job], options: dict[str, Any], title: str) -> Iterator[Result]:
        for job in jobs:
            data, rows = job.data, job.data.rows
            if options.get("enable_progress_bar") is not False:
                print(f"{title}: fitting {len(rows.retain)} rows.", file=sys.stderr)
            # A copy each time, so that no model inherits what another left on the recipe.
            code = copy.copy(self.code)
            code.validation = _labelled(data, rows.validation) if len(rows.validation) else None
            training, started = _labelled(data, rows.retain), time.perf_counter()
            with users_code(code, "fit"), _seeded(job.seed) as seed:
                model = code.fit(training, seed)
            seconds, code.validation = time.perf_counter() - started, None
            if model is None:
                raise InputError(f"{type(code).__name__}.fit must return the model.")
            yield Result(job, self._wrap(code, model, data), seconds)

    def untrained(self, data: DataModule, seed: int) -> nn.Module | None:
        network = self._untrained(data, seed)
        return network and keep_frozen(network)

    def _untrained(self, data: DataModule, seed: int) -> RecipeModel | None:
        if not self.has_untrained:
            return None
        code = copy.copy(self.code)
        with users_code(code, "untrained"), _seeded(seed) as own_seed:
            model = code.untrained(rows_for(data, data.rows.retain), own_seed)
            return RecipeModel(code, model, data, activation=self.activation)

    def save(self, network: nn.Module, folder: Path, stem: str | None = None) -> Saved:
        assert isinstance(network, RecipeModel)
        partial = folder / f".model{PARTIAL}"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            with users_code(self.code, "save"):
                network.recipe.save(network.cpu().eval().model, partial / self._name(stem))
            # A recipe may add a suffix, or write further files beside the one that it was given.
            files = sorted(file.name for file in partial.iterdir())
            if not files or RESERVED & set(files):
                raise InputError(
                    f"{type(self.code).__name__}.save must write to the path that it is given, and "
                    f"to none of {listing(sorted(RESERVED))} beside it."
                )
            for name in files:
                shutil.rmtree(folder / name, ignore_errors=True)
                (partial / name).replace(folder / name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return Saved(files=files, weights=files_digest([folder / name for name in files]))

    def restore(self, folder: Path, data: DataModule) -> RecipeModel:
        files = [file for file in sorted(folder.iterdir()) if file.name not in RESERVED]
        return self.load(folder / self._name(), data, files_digest(files))

    def open(self, run: Run, data: DataModule) -> nn.Module:
        files = [run.path / name for name in run.manifest.files]
        if not all(map(Path.exists, files)) or files_digest(files) != run.manifest.weights:
            raise InputError(f"{files[0]} is not the file that this run wrote. Restore it.")
        then = data.rows.history()[len(run.manifest.requests)]
        return self.load(run.path / self._name(), data.with_rows(then), run.manifest.weights)

    def read(self, path: Path, data: DataModule, original: nn.Module) -> tuple[nn.Module, str]:
        network = self.load(path, data, found := files_digest([path]))
        return network, found

    def load(self, path: Path, data: DataModule, hashed: str) -> RecipeModel:
        code = copy.copy(self._loader)
        with users_code(code, "load"):
            model = code.load(path)
        if model is None:
            raise InputError(f"{type(self.code).__name__}.load must return the model.")
        return self._wrap(
            code, model, data, digest(hashed, self.recipe, code_digest(self.modules()))
        )

    def _wrap(self, code: Recipe, model: Any, data: DataModule, source: str = "") -> RecipeModel:
        network = keep_frozen(RecipeModel(code, model, data, source, self.activation))
        if any(map(with_statistics, frozen_layers(network).values())):
            keep_frozen(network, self._given_statistics(data))
        return network

    def _given_statistics(self, data: DataModule) -> dict[str, torch.Tensor]:
        """Only an untrained model, made for other rows, shows which come from no rows."""
        if (key := data.records.fingerprint) not in self._statistics:
            half = sample(data.records, data.rows.retain, len(data.rows.retain) // 2 + 1, "frozen")
            start = self._untrained(data.training_on(half), 0)
            buffers = start.named_buffers(remove_duplicate=False) if start else ()
            self._statistics[key] = {name: value.clone() for name, value in buffers}
        return self._statistics[key]

    @cached_property
    def _statistics(self) -> dict[str, dict[str, torch.Tensor]]:
        return {}

    def _name(self, stem: str | None = None) -> str:
        return f"{stem or 'model'}{self.suffix}"


def files_digest(paths: Sequence[Path]) -> str:
    """A lone file's own SHA-256, and otherwise a hash of all the files' hashes."""
    hashes: list[str] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        hashes += file_hashes(path.parent, [path.name]).values()
    return hashes[0] if len(hashes) == 1 else digest(hashes)


@contextmanager
def _seeded(seed: int) -> Iterator[int]:
    """A seed that every library accepts, already set for those that keep one of their own."""
    with isolate_rng(include_cuda=False):
        yield seed_everything(seed % 2**31, workers=True, verbose=False)


def _labelled(data: DataModule, rows: np.ndarray) -> Any:
    """The rows with the records' labels, which the check of a recipe shuffles."""
    found = rows_for(data, rows)
    if isinstance(data, Table) and data.true_labels is not None:
        first = np.unique(data.true_labels, return_index=True)
        examples = first[1][np.searchsorted(first[0], data.records.y[rows])]
        label = found.attrs["label"]
        found[label] = data.frame(examples)[label]
    return found

"""A model of the user's own recipe, in the one form that methods and audits know."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import nn

from ..auditing.arrays import as_numpy
from ..core.errors import InputError
from ..core.inputs import Inputs, as_batch
from ..core.task import LOWEST_LOGIT, Activation, Task, part_with_scores, sums_to_one
from ..datamodules import DataModule, Table
from ..datamodules.base import Feeder
from ..datamodules.subset import RowSubset
from ..networks.building import dense_gradients
from ..networks.outputs import find_task
from ..networks.running import call, set_task, task_of
from .recipe import Recipe
from .trainers import TERMINATED


def rows_for(data: DataModule, rows: np.ndarray) -> Any:
    """What a recipe's methods get as `rows`."""
    return data.frame(rows) if isinstance(data, Table) else RowSubset(data.unfed(), rows)


@contextmanager
def users_code(recipe: Recipe, method: str) -> Iterator[None]:
    """Say in one line where the user's code failed."""
    try:
        yield
    except SIGTERMException as error:
        raise SystemExit(TERMINATED) from error
    except Exception as error:
        # A full disk is no fault of the recipe's.
        if isinstance(error, InputError) or (
            isinstance(error, OSError) and not error.filename and error.errno
        ):
            raise
        frames = traceback.extract_tb(error.__traceback__)[2:]
        own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
        place = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:500]
        if method == "fit" and recipe.validation is None and "NoneType" in cause:
            cause += ". `self.validation` is None unless such rows are declared"
            cause += ", as with --data.validation_path."
        raise InputError(f"{type(recipe).__name__}.{method} failed{place}. {cause}") from error


class RecipeModel(Feeder):
    """Has the exposed network as `network`. Without one it has no weights, and only `logits`.

    Args:
        data: Retains the rows that the model trained on.
        source: A hash of the model and its recipe's code, for the cache.
        activation: What `logits` has applied, if it gives one column.
    """

    def __init__(
        self,
        recipe: Recipe,
        model: Any,
        data: DataModule,
        source: str = "",
        activation: Activation | None = None,
    ) -> None:
        super().__init__()
        # Past `__setattr__`, so that a model which is a module counts once.
        vars(self).update(_recipe=recipe, _model=model)
        self.source, self.padded, self.activation = source, recipe.padded, activation
        trained = np.bincount(data.records.y[data.rows.retain], minlength=data.num_classes) > 0
        example = np.resize(data.rows.retain[:2], 2)
        width = self.scores(data, example).shape[1]
        if width > trained.sum():
            # It has classes whose rows were erased after it was trained.
            trained = ~np.isin(np.arange(data.num_classes), data.rows.removed_classes)
        if width < data.num_classes and not trained.all():
            set_task(self, Task(known=tuple(trained.tolist())))
        if exposed := self._expose(data, example):
            self.network = dense_gradients(exposed[0])
            self.cpu().eval()
            with users_code(recipe, "expose"):
                find_task(self, exposed[1].to("cpu"), data.num_classes)

    @property
    def model(self) -> Any:
        """The user's own object."""
        return vars(self)["_model"]

    @property
    def recipe(self) -> Recipe:
        """The one that made or loaded the model."""
        return vars(self)["_recipe"]

    def scores(self, data: DataModule, rows: np.ndarray) -> torch.Tensor:
        """What the recipe's `logits` returns."""
        recipe = self.recipe
        with users_code(recipe, "logits"), torch.no_grad():
            scores = torch.tensor(as_numpy(recipe.logits(self.model, rows_for(data, rows))))
        if scores.ndim not in (1, 2) or len(scores) != len(rows) or not scores.is_floating_point():
            raise InputError(
                f"{type(recipe).__name__}.logits must return real scores, a row for each of the "
                f"{len(rows)} rows, and not {scores.dtype} of shape {tuple(scores.shape)}."
            )
        return Task().scores(scores)

    def logits(self, data: DataModule, rows: np.ndarray) -> np.ndarray:
        """By the recipe's `logits`, with one column for each class."""
        scores, known = self.scores(data, rows), task_of(self).known
        part_with_scores(scores, sum(known) if known else data.num_classes)
        several: Activation | None = "softmax" if sums_to_one(scores) else None
        task = replace(
            Task(known=known), activation=self.activation if scores.shape[1] == 1 else several
        )
        # Trees give some classes no chance at all.
        logits = task.logits(scores).nan_to_num(torch.nan, -LOWEST_LOGIT, LOWEST_LOGIT)
        return logits.float().numpy()

    def feed(self, data: DataModule, rows: np.ndarray) -> Any:
        exposed = self._expose(data, rows)
        return exposed[1] if exposed else torch.from_numpy(rows)[:, None]

    def forward(self, x: Any) -> Any:
        return call(self.network, as_batch(x))

    def to(self, *args: Any, **kwargs: Any) -> Self:
        # A LightningModule keeps track of its device in its own `to`.
        for child in self.children():
            child.to(*args, **kwargs)
        return self

    def _expose(self, data: DataModule, rows: np.ndarray) -> tuple[nn.Module, Any] | None:
        recipe: Any = self.recipe
        if type(recipe).expose is Recipe.expose:
            return None
        with users_code(recipe, "expose"):
            network, inputs = recipe.expose(self.model, rows_for(data, rows))
            x = as_batch(inputs)
        if not isinstance(network, nn.Module) or (isinstance(x, Inputs) and not x.tensors()):
            raise InputError(
                f"{type(recipe).__name__}.expose must return an nn.Module and its inputs: a "
                "tensor, or a tuple or a dict of them."
            )
        return network, x

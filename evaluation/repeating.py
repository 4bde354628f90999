"""Train a retrain again from its retained rows alone, and compare to the bit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..datamodules import DataModule
from ..datamodules.records import positions_in
from ..datamodules.snapshot import SPLITS, Snapshot
from ..networks import preprocessing_of
from ..recipes.model import RecipeModel
from ..recipes.options import learning_options
from ..recipes.trained import Trained
from ..recipes.trainers import fit, side_trainer
from ..recipes.training import Job
from ..store.hashing import digest, weights_digest
from ..store.run import SNAPSHOT
from .own_models import retrains_itself

COMPARED_ROWS = 50_000


def as_it_was(trained: Trained) -> DataModule:
    """The run's own rows, in the order that it had them."""
    snapshot, data = Snapshot.load(trained.run.checked(SNAPSHOT)), trained.data
    at = positions_in(data.records.ids, snapshot.ids)
    has = (snapshot.left == 0) & (at >= 0)
    parts = {name: at[has & (snapshot.splits & flag > 0)] for name, flag in SPLITS.items()}
    return data.with_rows(replace(data.rows, forget=at[:0], **parts))


def train_again(trained: Trained, data: DataModule, options: dict[str, Any]) -> nn.Module:
    """Neither the delivered model nor the cache has any part in this."""
    recipe, manifest = trained.recipe, trained.run.manifest
    if retrains_itself(recipe, manifest.method):
        return next(recipe.train([Job(data, manifest.seed)], options, "Verifying")).network
    start = recipe.untrained(recipe.prepared(data), manifest.seed)
    assert start is not None
    # It may have been stopped early, by held-out rows.
    arguments = manifest.method["init_args"] | {"stop_after": manifest.epoch}
    spec = manifest.method | {"init_args": arguments}
    method, fed = recipe.unlearner(spec, start, data, manifest.seed)
    fit(side_trainer(learning_options(manifest.trainer) | options, "Verifying"), method, fed)
    return method.network


def signature(network: nn.Module, data: DataModule) -> str:
    """A hash of a model's values. Two pickles of one model need not have the same bytes."""
    parts: list[object] = [weights_digest(network.state_dict()), preprocessing_of(network)]
    if isinstance(network, RecipeModel):
        rows = np.concatenate([data.rows.test, data.rows.retain])
        # With its weights in view, a few rows show the rest of a model.
        count = 256 if parts[0] != weights_digest({}) else COMPARED_ROWS
        parts.append(network.cpu().eval().scores(data, rows[:: len(rows) // count + 1]).numpy())
    return digest(*parts)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Sums are rounded differently when they are shared among other numbers of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)

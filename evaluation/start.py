"""Do the weights that training starts from already know the data?

If they do, so does every reference, and no comparison with the references can clear a model.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ..core.errors import InputError, listing
from ..core.watching import among, data_files, opened_files
from ..datamodules import DataModule
from ..datamodules.sampling import per_class, sample
from ..lightning_modules.outcome import given_weights
from ..recipes import BuiltInTraining, Training
from ..recipes.trained import Trained
from ..store.hashing import derive_seed
from ..store.manifest import Doubt, Start
from ..store.run import Run
from ..store.weights import file_and_key
from .observe import logits_of
from .references import Reference, train_all
from .start_trial import ROWS, Trial, forgotten_rows

# A random network can happen to suit an easy task, but hardly this many in a row.
SEEDS = 12
BLATANT_AUC = 0.6
SHUFFLED_ROWS = 300
REMEDY = (
    "Train from weights that never saw this data, and from no other file. If that is so, say how "
    "you know with --attest 'TEXT'."
)
STATED = (
    "That the forgotten rows had no part in this rests on the user's statement, which Vestige "
    "cannot check:"
)


READS_DATA = (
    "The project's datamodule still reads the forgotten rows, and whatever it fits on all that it "
    "reads, such as a mean or a vocabulary, holds them."
)


def doubted(reason: str, attestable: bool = False) -> Start:
    return Start(doubt=Doubt(reason=reason, answer="attest" if attestable else None))


def start_of(
    recipe: Training,
    data: DataModule,
    trained: nn.Module,
    device: torch.device,
    attest: str | None = None,
    occasion: object = None,
) -> Start:
    """For what the recipe starts from, and all the rows that have been forgotten so far.

    Fits that were made for another `occasion` are not taken from the cache.
    """
    attest = attest or recipe.attest
    before = recipe.opened_before()
    if recipe.shows_start:
        found = examine_weights(recipe, data, trained, device, attest)
        files = list(map(str, among(before, data.sources())))
    else:
        fit = partial(shuffled_fit, recipe, data, device=device, occasion=occasion)
        read = data_files(before | fit(0).read)
        found = _examine_fit(fit, data, trained, device, attest).updated(files=read)
        files = sorted({*read, *map(str, among(before, data.sources()))})
    if not found.doubt and (reading := _reading(files, "The training code", attest)):
        found = found.updated(doubt=reading.doubt, basis=found.basis or reading.basis)
    return found.updated(code=recipe.code_hash())


def examine_weights(
    recipe: Training, data: DataModule, trained: nn.Module, device: torch.device, attest: str | None
) -> Start:
    earlier = _run_behind(recipe)
    seen = earlier and _trained_on_forgotten(earlier, data)
    if earlier and seen:
        return doubted(
            f"The starting weights come from {earlier.run.path}, which trained on forgotten rows, "
            "so every retrain knows them too. Forget them there first, and train from the result."
        )
    if earlier and seen is not None:
        return Start(
            basis=f"The starting weights come from {earlier.run.path}, whose records show that it "
            "never trained on the forgotten rows."
        )
    own = recipe.prepared(data)

    def fresh(seed: int) -> nn.Module:
        network = recipe.untrained(own, seed)
        assert network is not None
        return network

    with opened_files() as opened:
        fresh(0)
    return _reading(among(opened, data.sources()), "The network's code", attest) or examine_start(
        fresh, own, trained, device, attest
    )


def shuffled_fit(
    recipe: Training, data: DataModule, number: int, device: torch.device, occasion: object = None
) -> Reference:
    """The recipe on a few rows with shuffled labels, from which it can learn nothing true."""
    rows, labels = _shuffled_rows(data), data.records.y.copy()
    rng = np.random.default_rng(number)
    for some in (rows, data.rows.validation):
        labels[some] = rng.permutation(labels[some])
    job, options = (rows, derive_seed("shuffled", number, occasion)), {"accelerator": device.type}
    return train_all(recipe, data.relabelled(labels), [job], options, "Check on shuffled labels")[0]


def _shuffled_rows(data: DataModule) -> np.ndarray:
    records, retain = data.records, data.rows.retain
    # A training script may split off some rows of every class.
    some = sample(records, retain, min(SHUFFLED_ROWS, len(retain) // 2), "shuffled")
    return np.union1d(some, per_class(records, retain, 10, "shuffled"))


def _examine_fit(
    fit: Callable[[int], Reference],
    data: DataModule,
    trained: nn.Module,
    device: torch.device,
    attest: str | None,
) -> Start:
    """The user's `fit` is closed, so it is known by what it learns where there is nothing to."""
    fits = [fit(0), fit(1)]
    rows = data.rows.retain[:ROWS]
    first, second = (logits_of(one.network, data, rows) for one in fits)
    if np.array_equal(first, second) and np.ptp(first, 0).max() > 0:
        return doubted(
            "The recipe's fit gives the same model whatever labels it is given, so it ignores its "
            "rows, and no retrain would forget anything. Make it train on `rows` alone."
        )
    if found := _reading(fits[0].opened, "The recipe's fit", attest):
        return found
    others = data.with_rows(
        replace(data.rows, train=np.setdiff1d(data.rows.train, _shuffled_rows(data)))
    )
    subject = "Trained on shuffled labels, the recipe's models"
    return examine_start(
        lambda k: fit(k).network,
        others,
        trained,
        device,
        attest,
        subject,
    )


def _reading(files: Sequence[Path | str], who: str, attest: str | None) -> Start | None:
    if not files:
        return None
    found = f"{who} opens {listing(files)} by itself"
    if attest:
        return Start(basis=f"{found}. {STATED} “{attest}”")
    return doubted(
        f"{found}, so whatever it computes from there may hold the forgotten rows. Have it use "
        "only the rows that it is given, and `self.validation`. If it takes nothing of theirs from "
        "there, say so with --attest 'TEXT'.",
        attestable=True,
    )


def examine_start(
    fresh: Callable[[int], nn.Module],
    data: DataModule,
    trained: nn.Module,
    device: torch.device,
    attest: str | None,
    subject: str = "The starting weights",
) -> Start:
    """`fresh` makes the starting network for a seed, and `trained` shows what knowing means."""
    trial = Trial(data, trained, device)
    start = fresh(0)
    given = given_weights(start, fresh(1))
    names_labels = trial.predicts(start) and all(trial.predicts(fresh(k)) for k in range(1, SEEDS))
    if not (given or names_labels):
        return Start()
    views = [trial.logits(start)] if names_labels else []
    if given:
        views.append(trial.nearest_means(trial.features(start, given)))
    forgotten, retained = (
        max(trial.advantage(view, rows) for view in views)
        for rows in (trial.forgotten, trial.retained)
    )
    if forgotten >= BLATANT_AUC:
        return doubted(
            f"{subject} already tell the forgotten rows from held-out ones (AUC "
            f"{forgotten:.2f}), so every retrain may know them too. Start from weights that never "
            "saw this data, or hold out rows that are like the training rows."
        )
    if names_labels:
        found = "already predict the labels"
    elif max(forgotten, retained) > 0.5:
        found = "already tell training rows from held-out ones"
    elif attest:
        # The last test is the dearest, and the statement answers whatever it finds.
        found = "hold values that no seed changes"
    elif trial.separates_classes(start, given):
        found = "already hold features that tell these classes apart"
    else:
        return Start(
            basis="Training starts from given weights. Tests on a few rows found no sign that they "
            "learned from this data."
        )
    if attest:
        return Start(basis=f"{subject} {found}. {STATED} “{attest}”")
    return doubted(
        f"{subject} {found}, so they may have learned from the forgotten rows, and every retrain "
        f"with them. {REMEDY}",
        attestable=True,
    )


def _run_behind(recipe: Training) -> Trained | None:
    """The run that wrote the starting weights, if they are still in it and its data is at hand."""
    if not isinstance(recipe, BuiltInTraining) or recipe.pretrained is None:
        return None
    try:
        run = Run.open(file_and_key(Path(recipe.pretrained["source"]))[0].parent)
        same = run.manifest.weights == recipe.pretrained["hash"]
        return Trained.open(run.path) if same else None
    except InputError:
        return None


def _trained_on_forgotten(earlier: Trained, data: DataModule) -> bool | None:
    """None where the earlier run's records show neither."""
    changes = earlier.changes
    whole = not (changes.gone.count or changes.changed.count) and not any(
        rows.erased for one in (earlier.data, data) for rows in one.rows.history()
    )
    old, new, rows = earlier.data.records, data.records, forgotten_rows(data)
    kept = earlier.data.rows.retain
    # An approximate method may have left anything that its original learned.
    seen = (
        kept
        if earlier.run.manifest.exact or not earlier.run.manifest.requests
        else earlier.data.rows.history()[0].train
    )
    pairs = set(zip(old.ids[kept].tolist(), old.contents[kept].tolist(), strict=True))
    if not pairs.isdisjoint(zip(new.ids[rows].tolist(), new.contents[rows].tolist(), strict=True)):
        return True
    shared = np.isin(new.ids[rows], old.ids[seen]) | np.isin(new.contents[rows], old.contents[seen])
    if old.groups is not None and new.groups is not None:
        shared |= np.isin(new.groups[rows], old.groups[seen])
    classes = {new.classes[k] for k in data.rows.removed_classes} & {
        old.classes[k] for k in set(old.y[seen])
    }
    # Row numbers say nothing about the rows of another file.
    named = old.fingerprint == new.fingerprint or not any(
        records.ids[:2].tolist() == ["0", "1"] for records in (old, new)
    )
    own = earlier.recipe.prepared(earlier.data)
    one, other = (earlier.recipe.untrained(own, seed) for seed in (0, 1))
    random = one is not None and other is not None and not given_weights(one, other)
    return False if whole and named and random and not (shared.any() or classes) else None

"""U-LiRA (Hayes et al., 2024): an attack that knows the unlearning method."""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..auditing import Outputs, attacks
from ..auditing.membership import margins_of
from ..core.errors import InputError
from ..datamodules.sampling import hash_keys
from ..networks.running import moved
from ..store.hashing import derive_seed
from .auditor import Auditor
from .observe import logits_of
from .own_models import retrains_itself
from .references import train_all
from .replay import Replay


def check_ulira(count: int, kind: str, references: int, methods_known: bool) -> None:
    if count and (count < 4 or count % 2):
        raise InputError(f"--ulira takes an even number of models, 4 or more; not {count}.")
    if count and not (kind == "records" and references >= 3 and methods_known):
        raise InputError(
            "--ulira needs a record request, 3 or more references, and runs of `vestige unlearn`, "
            "whose method it can repeat. Leave it out."
        )


def announce(count: int, candidates: int, retrain_seconds: float, method_seconds: float) -> None:
    minutes = count * (retrain_seconds + method_seconds) / 60
    print(
        f"U-LiRA trains {count} more models and runs {count * candidates} unlearnings: "
        f"about {minutes:.1f} minutes.",
        file=sys.stderr,
    )


def fit_ulira(auditor: Auditor, replay: Replay, count: int) -> Callable[[Outputs], np.ndarray]:
    """A function that scores the set. Each row is learned and forgotten by half of the models."""
    recipe, trainer = replay.recipe, replay.trainer
    data, eval_set = auditor.data, auditor.eval_set
    rows, labels = eval_set.rows[eval_set.attacked], eval_set.labels[eval_set.attacked]
    halves = [
        hash_keys(data.records.keys[rows], "ulira", k // 2) % 2 == k % 2 for k in range(count)
    ]
    jobs = [
        (np.union1d(data.rows.retain, rows[half]), derive_seed(recipe.seed, "ulira", k))
        for k, half in enumerate(halves)
    ]
    margins = []
    shadows = train_all(recipe, data, jobs, trainer, "U-LiRA model")
    for half, (train, seed), shadow in zip(halves, jobs, shadows, strict=True):
        request = data.with_rows(replace(data.rows, train=train, forget=np.sort(rows[half])))
        if retrains_itself(recipe, replay.method):
            job = request.rows.retain, seed
            network = train_all(recipe, data, [job], trainer, "U-LiRA retrain")[0].network
        else:
            network = replay.apply(shadow.network, request, seed, "a U-LiRA model")
        with moved([network], auditor.device):
            margins.append(attacks.logit_margin(logits_of(network, data, rows), labels))
    by_side = np.take_along_axis(np.array(margins), np.argsort(halves, axis=0, kind="stable"), 0)
    unseen, forgotten = np.split(by_side, 2)

    def scores(outputs: Outputs) -> np.ndarray:
        result = np.full(len(eval_set.rows), np.nan)
        own = margins_of(eval_set, outputs)
        result[eval_set.attacked] = attacks.lira_online(own, forgotten, unseen)
        return result

    return scores

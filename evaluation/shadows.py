"""Fit the forest attack on shadow models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sklearn
from torch import nn

from ..auditing import ForestAttack, Undefined
from ..datamodules import DataModule
from ..datamodules.eval_sets import Part, eval_set_of
from ..datamodules.sampling import shuffled
from ..networks.running import has_layers
from ..store import cache
from ..store.hashing import digest
from .observe import logits_of

SHADOWS = 5
# Of each reference and side. The forest reads a column for each class, and gains little past this.
ROWS_A_CLASS, FEWEST_ROWS, MOST_ROWS = 30, 200, 2000


@dataclass(frozen=True)
class Shadow:
    """A model, rows that it trained on, and rows that it did not."""

    network: nn.Module
    members: np.ndarray
    others: np.ndarray


def references_as_shadows(
    data: DataModule, references: Sequence[nn.Module], scored: Part
) -> list[Shadow]:
    """Shadows for a forest that scores one part. It learns from the other part's rows."""
    eval_set = eval_set_of(data, "audit" if scored == "monitor" else "monitor")
    members, others = eval_set.rows[eval_set.retain], eval_set.rows[eval_set.unseen_like_retain]
    enough = max(ROWS_A_CLASS * data.num_classes, FEWEST_ROWS)
    count = min(len(members), len(others), enough, MOST_ROWS)
    return [
        Shadow(
            network, *(shuffled(data.records, s, "shadow", k)[:count] for s in (members, others))
        )
        for k, network in enumerate(references[:SHADOWS])
    ]


def fit_forest(
    data: DataModule, shadows: Sequence[Shadow], cached: bool = False
) -> ForestAttack | Undefined:
    """The attack, or the reason why there is none."""

    def fit() -> ForestAttack:
        members = [logits_of(shadow.network, data, shadow.members) for shadow in shadows]
        others = [logits_of(shadow.network, data, shadow.others) for shadow in shadows]
        return ForestAttack.fit(np.concatenate(members), np.concatenate(others))

    if not shadows:
        return Undefined("the attack needs reference or shadow models")
    try:
        if not (cached and has_layers(shadows[0].network)):
            return fit()
        models = [(data.key_for(s.network), digest(s.members, s.others)) for s in shadows]
        key, source = [models, sklearn.__version__], data.records.fingerprint
        arrays = cache.fetch_arrays("forests", key, source, lambda: fit().to_arrays())
        return ForestAttack.from_arrays(arrays)
    except Undefined as reason:
        return reason

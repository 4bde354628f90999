"""The attacks that a retrain faces at once. They inform its receipt, and train nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from ..auditing import Undefined, attacks
from ..auditing.statistics import lead
from ..datamodules import DataModule
from ..datamodules.records import is_in
from ..store.receipt import Attack, Skipped
from .observe import logits_on
from .start import BLATANT_AUC

MOST_ROWS = 2000
Z = 1.96
# A model that never saw a class names it less often than this.
STRAY_SHARE = 0.05
LOSS, MARGIN, ACCURACY = "loss attack", "calibrated margin attack", "accuracy on the class"
OF_AN_AUDIT = {
    "records": [MARGIN, "RMIA", "LiRA", "relearning"],
    "classes": ["linear probes", "nearest neighbours", "relearning"],
}


@dataclass(frozen=True)
class Screening:
    """`finding` is set where the new model knows the rows beyond any chance."""

    run: list[Attack]
    skipped: list[Skipped]
    finding: str | None = None


def screen(
    models: Sequence[nn.Module],
    references: Sequence[nn.Module],
    data: DataModule,
    device: torch.device,
) -> Screening:
    """`models` are the old one and the new one."""
    rows = data.rows
    found, finding = list[Attack](), None
    if len(rows.forget):
        with suppress(Undefined):
            attack = _class if rows.classes else _records
            found, finding = attack(models, references, data, device)
    rest = [name for name in OF_AN_AUDIT[rows.kind] if name not in [one.name for one in found]]
    if found:
        reason = "they need further models, which an audit trains"
    elif len(rows.forget):
        reason = "there are no held-out rows to compare with"
    elif rows.erased or rows.classes:
        reason = "they need the forgotten rows, which were erased first"
    else:
        reason = "the old model had no training row of theirs"
    rest = rest if found else [ACCURACY if rows.classes else LOSS, *rest]
    return Screening(found, [Skipped(names=rest, reason=reason)], finding)


def _some(data: DataModule, rows: np.ndarray) -> np.ndarray:
    """By their content, which is hashed already."""
    return np.sort(rows[np.argsort(data.records.contents[rows])[:MOST_ROWS]])


def _logits(
    network: nn.Module, data: DataModule, rows: np.ndarray, device: torch.device
) -> np.ndarray:
    return np.nan_to_num(logits_on(device, network, data, rows))


def _class(
    models: Sequence[nn.Module], _: object, data: DataModule, device: torch.device
) -> tuple[list[Attack], str | None]:
    rows = _some(data, data.rows.forget)
    hits = (_logits(one, data, rows, device).argmax(1) == data.records.y[rows] for one in models)
    before, after = (float(one.mean()) for one in hits)
    found = Attack(
        name=ACCURACY, before=before, after=after, expected=0, noise=STRAY_SHARE, rows=len(rows)
    )
    knows = after > max(STRAY_SHARE, before / 2)
    return [found], f"The new model still names the class for {after:.0%} of its rows" * knows


def _records(
    models: Sequence[nn.Module],
    references: Sequence[nn.Module],
    data: DataModule,
    device: torch.device,
) -> tuple[list[Attack], str | None]:
    records, split = data.records, data.rows
    sides = [_some(data, rows) for rows in (split.forget, split.unseen)]
    rows = np.concatenate(sides)
    members, others = np.split(np.arange(len(rows)), [len(sides[0])])
    labels, people = records.y[rows], records.keys[rows]

    def margins(network: nn.Module) -> np.ndarray:
        return attacks.logit_margin(_logits(network, data, rows, device), labels)

    scores = {LOSS: list(map(margins, models))}
    if references:
        ranks = np.array([attacks.normal_scores(margins(one)) for one in references])
        own = map(attacks.normal_scores, scores[LOSS])
        scores[MARGIN] = [attacks.calibrated_margin(one, ranks) for one in own]
    found = []
    for name, pair in scores.items():
        before, after = (lead(one, members, others, labels, people) for one in pair)
        figures = {"before": before.value, "after": after.value, "noise": Z * after.error}
        found.append(Attack(name=name, expected=0.5, rows=len(members), **figures))

    # A row whose person or whose copy stays is rightly easier than a stranger's.
    stays = is_in(people, records.keys[split.retain])
    stays |= is_in(records.contents[rows], records.contents[split.retain])
    with suppress(Undefined):
        apart = members[~stays[members]]
        before, after = (lead(one, apart, others, labels, people) for one in scores[LOSS])
        if after.significant and after.value >= max(BLATANT_AUC, (before.value + 0.5) / 2):
            return found, (
                "The new model still tells the forgotten rows from held-out ones, far beyond "
                f"chance (AUC {after.value:.2f})"
            )
    return found, None

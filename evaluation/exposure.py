"""How exposed each training row is to a membership attack."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ..auditing import attacks
from ..datamodules import DataModule, Request
from ..datamodules.sampling import hash_keys
from ..networks.running import moved
from ..recipes import Training
from ..recipes.trainers import device_for
from ..store.hashing import derive_seed
from ..store.tables import write_csv
from .observe import logits_of
from .references import train_all
from .report import ExposureChange

FOLDS, REPEATS = 3, 2
# A row counts as exposed if it outscores this share of the non-members.
EXPOSED = 0.99


@dataclass(frozen=True)
class Exposure:
    """Offline LiRA for every row, from six models that each leave out a third of the rows.

    RMIA would not do: it gives all the most exposed rows nearly the same score.
    """

    data: DataModule
    trainer: dict[str, Any]
    rows: np.ndarray
    out: np.ndarray

    @classmethod
    def train(
        cls, recipe: Training, data: DataModule, training: np.ndarray, trainer: dict[str, Any]
    ) -> "Exposure":
        """The models train on parts of `training`. Scores cover `data.rows.train`."""
        rows = np.concatenate([data.rows.train, data.rows.unseen])
        left_out = [
            hash_keys(data.records.keys, "exposure", repeat) % FOLDS == fold
            for repeat in range(REPEATS)
            for fold in range(FOLDS)
        ]
        jobs = [
            (training[~out[training]], derive_seed(recipe.seed, "exposure", k))
            for k, out in enumerate(left_out)
        ]
        exposure = cls(data, trainer, rows, np.full((len(jobs), len(rows)), np.nan))
        for k, model in enumerate(train_all(recipe, data, jobs, trainer, "Exposure model")):
            # Non-members get two references as well, so that their scores are as noisy.
            exposure.out[k, left_out[k][rows]] = exposure.margins(
                model.network, rows[left_out[k][rows]]
            )
        return exposure

    def margins(self, network: nn.Module, rows: np.ndarray) -> np.ndarray:
        with moved([network], device_for(self.trainer)):
            return attacks.logit_margin(
                logits_of(network, self.data, rows), self.data.records.y[rows]
            )

    def of(self, network: nn.Module) -> tuple[np.ndarray, np.ndarray]:
        """Each training row's score, and the share of the non-members that it outscores."""
        scores = self.margins(network, self.rows) - np.nanmean(self.out, 0)
        own, population = np.split(scores, [len(self.data.rows.train)])
        return own, attacks.share_beaten(own, population)


def riskiest(
    recipe: Training,
    data: DataModule,
    network: nn.Module,
    request: Request,
    trainer: dict[str, Any],
) -> tuple[Request, dict[str, list[dict[str, Any]]]]:
    """The request with its rows named, and the rankings of rows, classes and people."""
    assert request.riskiest is not None
    data = data.training_on(data.rows.retain)
    records, rows = data.records, data.rows.train
    scores, beaten = Exposure.train(recipe, data, rows, trainer).of(network)
    order = np.lexsort((records.ids[rows], -scores))
    rows, scores, beaten = rows[order], scores[order], beaten[order]
    names = {"class": np.array(records.classes)[records.y[rows]]}
    if records.groups is not None:
        names["person"] = records.groups[rows]
    columns = {"id": records.ids[rows], **names, "score": scores, "exposure": beaten}
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    rankings = {"records": [dict(zip(columns, row, strict=True)) for row in cells]}
    for key, table in (("class", "classes"), ("person", "people")):
        if key in names:
            rankings[table] = _ranked(key, names[key], beaten)
    chosen = records.ids[rows[: round(request.riskiest * len(rows))]].tolist()
    return replace(request, named=sorted(chosen)), rankings


def write_rankings(folder: Path, rankings: dict[str, list[dict[str, Any]]]) -> None:
    for name, rows in rankings.items():
        write_csv(folder / "exposure" / f"{name}.csv", rows)


def exposure_changes(
    recipe: Training,
    data: DataModule,
    original: nn.Module,
    models: dict[str, nn.Module],
    trainer: dict[str, Any],
) -> tuple[list[ExposureChange], list[dict[str, Any]]]:
    """Whether each model protects the forgotten rows, and which retained rows it newly exposes.

    Removing outliers can turn their neighbours into outliers, so the attack on the unlearned
    models gets references of its own, trained without the forget set.
    """
    rows, records = data.rows.train, data.records
    forgotten = np.isin(rows, data.rows.forget)
    before = Exposure.train(recipe, data, rows, trainer).of(original)[1]
    later = Exposure.train(recipe, data, data.rows.retain, trainer)
    summary, newly = [], []
    for name, after in {
        "original": before,
        **{k: later.of(v)[1] for k, v in models.items()},
    }.items():
        new = ~forgotten & (after > EXPOSED) & (before <= EXPOSED)
        gone, kept = (float((after[side] > EXPOSED).mean()) for side in (forgotten, ~forgotten))
        summary.append(
            ExposureChange(name=name, forgotten=gone, retained=kept, newly=int(new.sum()))
        )
        for at in sorted(np.flatnonzero(new), key=lambda at: before[at] - after[at]):
            person = {} if records.groups is None else {"person": str(records.groups[rows[at]])}
            change = {"before": float(before[at]), "after": float(after[at])}
            newly.append({"model": name, "id": str(records.ids[rows[at]]), **person, **change})
    return summary, newly


def _ranked(key: str, names: np.ndarray, beaten: np.ndarray) -> list[dict[str, Any]]:
    distinct, which, counts = np.unique(names, return_inverse=True, return_counts=True)
    means, exposed = np.bincount(which, beaten) / counts, np.bincount(which, beaten > EXPOSED)
    return [
        {
            key: str(distinct[k]),
            "rows": int(counts[k]),
            "exposed_rows": int(exposed[k]),
            "exposure": float(means[k]),
        }
        for k in np.argsort(-means, kind="stable")
    ]

"""The models that an audit is asked about, and the request that they answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ..core.errors import InputError
from ..datamodules import DataModule, Request
from ..datamodules.records import positions_in
from ..datamodules.snapshot import Snapshot
from ..recipes import Training
from ..recipes.format_1 import is_unchanged
from ..recipes.trained import Trained, ancestors, network_of
from ..store.ledger import Entry, Ledger
from ..store.manifest import Doubt
from ..store.run import SNAPSHOT, Run

RESERVED = ("original", "retrain", "references", "masked logit", "last-layer LEACE")
FROM_MANIFEST = ("method", "status", "epoch", "stop_reason", "cost", "seed", "quality")


@dataclass(frozen=True)
class Candidate:
    """`weights` is its hash."""

    name: str
    network: nn.Module
    path: Path
    weights: str
    run: Run | None = None

    def doubts(self, attest: str | None) -> list[Doubt]:
        """Those of its own run that the audit's statement does not answer."""
        own = self.run.manifest.doubts if self.run else []
        return [doubt for doubt in own if not (attest and doubt.answer == "attest")]

    def about(self) -> dict[str, Any]:
        """Its fields in the report."""
        made = (
            {name: getattr(self.run.manifest, name) for name in FROM_MANIFEST} if self.run else {}
        )
        return {"name": self.name, "path": str(self.path), "weights": self.weights, **made}


@dataclass(frozen=True)
class Case:
    """What is to be audited.

    Attributes:
        data: The data, with the latest request on it.
        ledger: Its last request is the one to audit.
        parents: The run that each request was made of; None if it is gone.
        rows_remain: Whether the data still has any row that a request rules out.
    """

    recipe: Training
    data: DataModule
    ledger: Ledger
    parents: list[Run | None]
    candidates: list[Candidate]
    rows_remain: bool

    @property
    def requests(self) -> list[Entry]:
        return self.ledger.requests

    @property
    def original_is_plain(self) -> bool:
        parent = self.parents[-1]
        return bool(parent and (not parent.manifest.requests or parent.manifest.retrained))

    def retrain_seconds(self) -> float | None:
        """As a run measured it. An adopted model's training was never timed."""
        runs = filter(None, [*(c.run for c in self.candidates), *self.parents[::-1]])
        costs = (
            r.manifest.cost.retrain_seconds if r.manifest.requests else r.manifest.cost.seconds
            for r in runs
        )
        return next(filter(None, costs), None)

    def twins(self) -> dict[str, list[str]]:
        """A run's own record also has the copies of rows that have been erased."""
        run = self.candidates[0].run
        return (run.manifest.twins if run else {}) | self.data.duplicates()

    def network_before(self, request: int) -> nn.Module | None:
        run = self.parents[request]
        return network_of(run, self.recipe, self.data) if run else None

    def config(self) -> dict[str, Any]:
        """The options of `vestige audit` that name this case."""
        paths = [str(candidate.path) for candidate in self.candidates]
        if self.candidates[0].run or not self.parents[-1]:
            return {"runs": paths}
        forget = self.requests[-1].asked.options()
        return {"weights": paths, "original": str(self.parents[-1].path), "forget": forget}


def case_of_runs(paths: Sequence[Path | str], moved: dict[str, Any] | None) -> Case:
    runs = [Run.open(path) for path in paths]
    if not runs:
        raise InputError("Name the run folders to audit, or give --weights.")
    for run in runs:
        if not run.manifest.requests:
            raise InputError(f"{run.path} has unlearned nothing. Audit a run of `vestige unlearn`.")
        if _question(run) != _question(runs[0]):
            raise InputError(
                f"{runs[0].path} and {run.path} differ in their original or their request. "
                "Audit them separately."
            )
    first = Trained.open(runs[0].path, moved)
    candidates = [
        Candidate(
            name, network_of(run, first.recipe, first.data), run.path, run.manifest.weights, run
        )
        for name, run in zip(names_for([run.path for run in runs]), runs, strict=True)
    ]
    parents = ancestors(first.run)
    data, remain = _unaltered(first.data, parents), first.matching.rows_remain
    return Case(first.recipe, data, first.ledger, parents, candidates, remain)


def case_of_weights(original: Trained, request: Request, files: Sequence[Path | str]) -> Case:
    answer, data = original.answer(request, anew=False)
    paths = [Path(file).expanduser().resolve() for file in files]
    candidates, before = [], original.network()
    for name, path in zip(names_for(paths), paths, strict=True):
        network, found = original.recipe.read(path, data, before)
        candidates.append(Candidate(name, network, path, found))
    parents = [*ancestors(original.run), original.run]
    ledger = original.ledger.plus(answer.entry)
    data, remain = _unaltered(data, parents), answer.after.rows_remain
    return Case(original.recipe, data, ledger, parents, candidates, remain)


def _unaltered(data: DataModule, parents: Sequence[Run | None]) -> DataModule:
    """A forgotten row that was blanked or edited since would pass any test, so it counts as gone.

    Only the run before its request still has its hash.
    """
    records, altered = data.records, []
    for rows, run in zip(data.rows.history()[1:], parents, strict=True):
        if run and len(rows.forget) and run.manifest.data.records != records.fingerprint:
            if run.manifest.format == 1:
                altered += [rows.forget] * (not is_unchanged(data, run))
                continue
            then = Snapshot.load(run.checked(SNAPSHOT))
            at = positions_in(then.ids, records.ids[rows.forget])
            altered.append(rows.forget[then.contents[at] != records.contents[rows.forget]])
    return data.with_rows(data.rows.without(np.concatenate(altered))) if altered else data


def names_for(paths: Sequence[Path]) -> list[str]:
    """The last part of each path, or as many parts as tell them apart."""
    if len(set(paths)) < len(paths):
        raise InputError("A model is named twice. Name each once.")
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = ["/".join(path.parts[-depth:]) for path in paths]
        if len(set(names)) == len(names):
            break
    return [f"{name} (run)" if name in RESERVED else name for name in names]


def _question(run: Run) -> tuple[object, ...]:
    # Equal weights before the request mean equal data, whichever format hashed it.
    return run.manifest.lineage[-1].weights, run.manifest.data.split

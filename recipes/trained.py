"""A finished run, opened with today's data and every request made so far."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import nn

from ..core.errors import InputError
from ..core.settings import instantiate
from ..datamodules import DataModule, Request
from ..datamodules.answer import Answer, answer, resolve
from ..datamodules.matching import Matching
from ..datamodules.snapshot import Snapshot
from ..lightning_modules.outcome import Outcome
from ..lightning_modules.refitting import running_statistics
from ..networks.notes import note
from ..store.ledger import Changes, Ledger
from ..store.manifest import DataSummary, Link, Saved
from ..store.run import SNAPSHOT, Run
from .built_in import BuiltInTraining
from .format_1 import replayed
from .own import OwnTraining
from .training import Training


@dataclass(frozen=True)
class Trained:
    """A model, with those of its rows that the data still has, after all its requests.

    Attributes:
        matching: Also knows the rows that have joined the data since, and those that have gone.
    """

    run: Run
    recipe: Training
    data: DataModule
    ledger: Ledger
    matching: Matching

    @classmethod
    def open(cls, path: Path | str, moved: dict[str, Any] | None = None) -> Self:
        """`moved` overrides data options, for files that are now somewhere else."""
        run = Run.open(path)
        manifest, ledger = run.manifest, run.ledger()
        kind = OwnTraining if "recipe" in manifest.recipe else BuiltInTraining
        recipe = kind(**manifest.recipe)
        options, fitted = recipe.data["init_args"] | (moved or {}), run.preprocessing()
        if manifest.format == 1:
            data, snapshot, entries = replayed(run, {**recipe.data, "init_args": options})
            ledger, spec = Ledger().plus(*entries, *ledger.events), data.spec()
        else:
            data = instantiate({**recipe.data, "init_args": options}, DataModule)
            _check_files(data)
            data, spec = data.read_as(manifest.data.classes, fitted), data.spec()
            snapshot = Snapshot.load(run.checked(SNAPSHOT))
        matching = _matching(run, snapshot, data, ledger)
        data = data.laid_out_as(fitted).with_rows(matching.rows)
        return cls(run, replace(recipe, data=spec), data, ledger, matching)

    @property
    def changes(self) -> Changes:
        return self.matching.changes

    def network(self) -> nn.Module:
        return network_of(self.run, self.recipe, self.data)

    def resolve(self, request: Request) -> Request:
        return resolve(request, self.matching)

    def answer(self, request: Request, anew: bool) -> tuple[Answer, DataModule]:
        """For the next model, which is trained `anew` or else made from this one."""
        found = answer(self.resolve(request), self.matching, anew)
        return found, self.data.with_rows(found.after.rows)


def _check_files(data: DataModule) -> None:
    missing = {str(path) for path in data.sources() if not path.exists()}
    for name, value in data.settings().items():
        if isinstance(value, str) and value in missing:
            raise InputError(f"{value} does not exist. Say where it is now with --data.{name}.")


def _matching(run: Run, snapshot: Snapshot, data: DataModule, ledger: Ledger) -> Matching:
    records, fresh, before = data.records, data.rows, run.manifest.data
    sources = list(map(str, data.sources()))
    try:
        if records.classes != before.classes:
            raise InputError(f"its classes are {records.classes}, and were {before.classes}.")
        matching = Matching.of(snapshot, records, fresh, ledger.requests)
    except InputError as error:
        raise InputError(
            f"The data in {', '.join(sources) or type(data).__name__} is not what {run.path} was "
            f"made with, and {error}"
        ) from error
    stored, now = run.manifest.recipe["data"]["init_args"], data.settings()
    files = [now[k] for k in now if now[k] in sources and now[k] != stored.get(k)]
    columns = set(before.columns) ^ set(records.notes.get("header", ())) if before.columns else ()
    return replace(matching, changes=matching.changes.updated(files=files, columns=sorted(columns)))


def network_of(run: Run, recipe: Training, data: DataModule) -> nn.Module:
    """A run's model: its weights, with its own preprocessing."""
    network, manifest = recipe.open(run, data), run.manifest
    if manifest.command == "unlearn":
        refitted = manifest.retrained or manifest.method["init_args"].get("refit_statistics", True)
        Outcome(
            failure=manifest.stop_reason if manifest.status == "diverged" else None,
            changed=manifest.changed,
            old_statistics=not refitted and bool(running_statistics(network)),
            exact=manifest.retrained,
        ).note_on(network)
        note(network, chosen=manifest.chosen or None, descends=not manifest.retrained or None)
        # Other rows would give another preprocessing, so it cannot be checked against them.
        if manifest.format > 1 and manifest.data.records != data.records.fingerprint:
            note(network, fitted_on_retained=True)
    return network


def deliver(
    run: Run, recipe: Training, network: nn.Module, data: DataModule, rows: Snapshot | None = None
) -> Saved:
    """Write a run's model, and which rows it has."""
    (rows or Snapshot.of(data.records, data.rows)).save(run.path / SNAPSHOT)
    return recipe.save(network, run.path)


def claim_original(
    command: str,
    out: Path | str,
    recipe: Training,
    data: DataModule,
    config: dict[str, Any],
    also: list[object],
    **shown: Any,
) -> Run:
    """The folder of `train` or `adopt`. `also` identifies the run; `shown` only documents it."""
    config = {"seed_everything": recipe.seed, **recipe.config(), **config}
    return Run.claim(
        out,
        identity=[{**config, "data": describe(data).plain()}, *also],
        config=config | shown,
        command=command,
        seed=recipe.seed,
        recipe=recipe.plain(),
        data=describe(data),
        numbered=bool(data.held_out_option) and data.records.numbered,
        lineage=[],
        requests=[],
    )


def describe(data: DataModule) -> DataSummary:
    rows = data.rows
    names = [
        "retain",
        "forget",
        "test",
        "unseen",
        "shadow",
        *["validation"] * bool(len(rows.validation)),
    ]
    counts = {name: len(getattr(rows, name)) for name in names}
    records = data.records
    found = DataSummary(
        fingerprint=data.fingerprint,
        records=records.fingerprint,
        split=rows.fingerprint(),
        classes=records.classes,
        rows=counts,
    )
    return found.updated(columns=records.notes["header"]) if "header" in records.notes else found


def ancestors(run: Run) -> list[Run | None]:
    """The run that each request was made of, the oldest first; None where its model is gone."""
    return [None if found is None or found.erased else found for found in run.lineage()]


def lineage_after(parent: Run, out: Path) -> list[Link]:
    """The lineage of a run in `out` that starts from `parent`."""
    manifest, out = parent.manifest, out.expanduser().resolve()
    own = Link(
        path=str(parent.path),
        relative_path=".",
        command=manifest.command,
        method=manifest.method.get("class_path"),
        weights=manifest.weights,
    )
    return [
        link.updated(relative_path=os.path.relpath(parent.path / link.relative_path, out))
        for link in (*manifest.lineage, own)
    ]

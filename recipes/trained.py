"""A finished run, opened with its data and every request made so far."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import sparse
from torch import nn

from ..core.errors import InputError
from ..core.settings import import_class, instantiate
from ..datamodules import DataModule, Request
from ..datamodules.records import hash_rows
from ..datamodules.snapshot import Snapshot
from ..lightning_modules.outcome import Outcome
from ..lightning_modules.refitting import running_statistics
from ..store.hashing import digest
from ..store.manifest import DataSummary, Link, Saved
from ..store.migration import DATA_OPTIONS
from ..store.run import MANIFEST, SNAPSHOT, Run
from .built_in import BuiltInTraining, as_trained
from .own import OwnTraining
from .training import Training


@dataclass(frozen=True)
class Trained:
    """A model, with the data as that model has it: after all the requests in its manifest."""

    run: Run
    recipe: Training
    data: DataModule

    @classmethod
    def open(cls, path: Path | str, moved: dict[str, Any] | None = None) -> Self:
        """`moved` overrides data options, for files that are now somewhere else."""
        run = Run.open(path)
        manifest, released = run.manifest, run.manifest.format == 1
        recipe = (OwnTraining if "recipe" in manifest.recipe else BuiltInTraining)(
            **manifest.recipe
        )
        options = recipe.data["init_args"] | (moved or {})
        if released:
            fields = import_class(recipe.data["class_path"], DataModule).__dataclass_fields__
            options = {k: v for k, v in DATA_OPTIONS.items() if k in fields} | options
        data = instantiate({**recipe.data, "init_args": options}, DataModule)
        hashes = _format_1_hashes(data, run) if released else _hashes(data)
        if hashes["fingerprint"] == manifest.data.fingerprint:
            for entry in manifest.requests:
                data = data.forgetting(Request(**entry.request()))
        if describe(data).updated(**hashes) != manifest.data:
            sources = ", ".join(map(str, data.sources())) or type(data).__name__
            file = run.path / SNAPSHOT
            changes = Snapshot.load(file).changes(data.records) if file.exists() else []
            raise InputError(
                f"The data in {sources} is not what {run.path} was made with: "
                f"{'; '.join(changes) or 'its hash or its split has changed'}. Restore the data "
                "as it was."
            )
        return cls(run, replace(recipe, data=data.spec()), data)

    def network(self) -> nn.Module:
        return network_of(self.run, self.recipe, self.data)


def network_of(run: Run, recipe: Training, data: DataModule) -> nn.Module:
    """A run's model: its weights, with its own preprocessing."""
    network, manifest = recipe.open(run, data), run.manifest
    if manifest.command == "unlearn":
        refitted = manifest.exact or manifest.method["init_args"].get("refit_statistics", True)
        Outcome(
            failure=manifest.stop_reason if manifest.status == "diverged" else None,
            changed=manifest.changed,
            old_statistics=not refitted and bool(running_statistics(network)),
            # An audit examines the starting weights again, perhaps with a statement on them.
            exact=manifest.exact or (bool(manifest.doubts) and not recipe.assumes),
        ).note_on(network)
    return network


def deliver(run: Run, recipe: Training, network: nn.Module, data: DataModule) -> Saved:
    """Write a run's model, and which rows it has."""
    Snapshot.of(data.records, data.rows).save(run.path / SNAPSHOT)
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
        lineage=[],
        requests=[],
    )


def _hashes(data: DataModule) -> dict[str, str]:
    return {"fingerprint": data.fingerprint, "records": data.records.fingerprint}


def _format_1_hashes(data: DataModule, run: Run) -> dict[str, str]:
    """Format 1 hashed tables and text after their preprocessing."""
    if data.first_preprocessing is None:
        return _hashes(data)
    own, rows = as_trained(data, run), np.arange(len(data.records))
    as_stored = sparse.csr_matrix if sparse.issparse(data.records.x) else np.asarray
    blocks = np.array_split(rows, len(rows) // 2000 + 1)
    hashes = np.concatenate([hash_rows(as_stored(own.inputs(some).numpy())) for some in blocks])
    records = digest(data.records.fingerprint, hashes)
    return {"fingerprint": digest(records, {}), "records": records}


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
    return DataSummary(
        **_hashes(data), split=rows.fingerprint(), classes=data.records.classes, rows=counts
    )


def ancestors(run: Run) -> list[Run | None]:
    """The run that each request was made of, the oldest first; None where it is gone."""
    found: list[Run | None] = []
    for link in run.manifest.lineage:
        # The relative path finds runs that have moved together.
        places = run.path / link.relative_path, Path(link.path)
        same = (Run.open(place) for place in places if (place / MANIFEST).exists())
        found.append(next((r for r in same if r.manifest.weights == link.weights), None))
    return found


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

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
from ..lightning_modules.outcome import Outcome
from ..lightning_modules.refitting import running_statistics
from ..store.hashing import digest
from ..store.migration import DATA_OPTIONS
from ..store.run import MANIFEST, Run
from . import BuiltInRecipe


@dataclass(frozen=True)
class Trained:
    """A model, with the data as that model has it: after all the requests in its manifest."""

    run: Run
    recipe: BuiltInRecipe
    data: DataModule

    @classmethod
    def open(cls, path: Path | str, moved: dict[str, Any] | None = None) -> Self:
        """`moved` overrides data options, for files that are now somewhere else."""
        run = Run.open(path)
        recipe = BuiltInRecipe(**run.manifest["recipe"])
        released, options = run.manifest["format"] == 1, recipe.data["init_args"] | (moved or {})
        if released:
            fields = import_class(recipe.data["class_path"], DataModule).__dataclass_fields__
            options = {k: v for k, v in DATA_OPTIONS.items() if k in fields} | options
        data = instantiate({**recipe.data, "init_args": options}, DataModule)
        recipe, expected = replace(recipe, data=data.spec()), run.manifest["data"]
        hashes = _format_1_hashes(data, run) if released else _hashes(data)
        if hashes["fingerprint"] == expected["fingerprint"]:
            for request in run.manifest["requests"]:
                data = data.forgetting(Request(**request))
        if describe(data) | hashes != expected:
            sources = ", ".join(map(str, data.sources())) or type(data).__name__
            raise InputError(
                f"The data in {sources} is not what {run.path} was made with: its hash or its "
                "split has changed. Restore the data as it was."
            )
        return cls(run, recipe, data)

    def network(self) -> nn.Module:
        return network_of(self.run, self.recipe, self.data)


def network_of(run: Run, recipe: BuiltInRecipe, data: DataModule) -> nn.Module:
    """A run's model: its weights, with its own preprocessing."""
    network = recipe.network_with(_as_trained(data, run), run.weights())
    manifest = run.manifest
    if manifest["command"] == "unlearn":
        refitted = manifest["exact"] or manifest["method"]["init_args"]["refit_statistics"]
        Outcome(
            failure=manifest["stop_reason"] if manifest["status"] == "diverged" else None,
            changed=manifest["changed"],
            old_statistics=not refitted and bool(running_statistics(network)),
            exact=manifest["exact"],
        ).note_on(network)
    return network


def _as_trained(data: DataModule, run: Run) -> DataModule:
    fitted = run.preprocessing()
    return data.with_preprocessing(
        data.load_preprocessing(fitted) if fitted else data.first_preprocessing
    )


def _hashes(data: DataModule) -> dict[str, str]:
    return {"fingerprint": data.fingerprint, "records": data.records.fingerprint}


def _format_1_hashes(data: DataModule, run: Run) -> dict[str, str]:
    """Format 1 hashed tables and text after their preprocessing."""
    if data.first_preprocessing is None:
        return _hashes(data)
    own, rows = _as_trained(data, run), np.arange(len(data.records))
    as_stored = sparse.csr_matrix if sparse.issparse(data.records.x) else np.asarray
    blocks = np.array_split(rows, len(rows) // 2000 + 1)
    hashes = np.concatenate([hash_rows(as_stored(own.inputs(some).numpy())) for some in blocks])
    records = digest(data.records.fingerprint, hashes)
    return {"fingerprint": digest(records, {}), "records": records}


def describe(data: DataModule) -> dict[str, Any]:
    """The manifest's entry for the data."""
    rows = data.rows
    names = ("retain", "forget", "test", "unseen", "shadow")
    return {
        **_hashes(data),
        "split": rows.fingerprint(),
        "classes": data.records.classes,
        "rows": {name: len(getattr(rows, name)) for name in names},
    }


def ancestors(run: Run) -> list[Run | None]:
    """The run that each request was made of, the oldest first; None where it is gone."""
    found: list[Run | None] = []
    for link in run.manifest["lineage"]:
        # The relative path finds runs that have moved together.
        places = [
            p
            for p in (run.path / link["relative_path"], Path(link["path"]))
            if (p / MANIFEST).exists()
        ]
        same = (Run.open(place) for place in places)
        found.append(next((r for r in same if r.manifest["weights"] == link["weights"]), None))
    return found


def lineage_after(parent: Run, out: Path) -> list[dict[str, Any]]:
    """The lineage of a run in `out` that starts from `parent`."""
    own = {
        "path": str(parent.path),
        "relative_path": ".",
        "command": parent.manifest["command"],
        "method": parent.manifest.get("method", {}).get("class_path"),
        "weights": parent.manifest["weights"],
    }
    out = out.expanduser().resolve()
    return [
        link | {"relative_path": os.path.relpath(parent.path / link["relative_path"], out)}
        for link in (*parent.manifest["lineage"], own)
    ]

"""A finished run, opened with its data and every request made so far."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import nn

from ..datamodules import DataModule, Request
from ..store.errors import InputError
from ..store.files import write_json
from ..store.run import MANIFEST, Run
from ..store.settings import instantiate
from .recipe import Recipe


@dataclass(frozen=True)
class Trained:
    """A model, with the data as that model has it: after all the requests in its manifest."""

    run: Run
    recipe: Recipe
    data: DataModule

    @classmethod
    def open(cls, path: Path | str, moved: dict[str, Any] | None = None) -> Self:
        """`moved` overrides data options, for files that are now somewhere else."""
        run = Run.open(path)
        recipe = Recipe(**run.manifest["recipe"])
        options = {**recipe.data["init_args"], **(moved or {})}
        data = instantiate({**recipe.data, "init_args": options}, DataModule)
        recipe, expected = replace(recipe, data=data.spec()), run.manifest["data"]
        if data.fingerprint == expected["fingerprint"]:
            for request in run.manifest["requests"]:
                data = data.forgetting(Request(**request))
        if describe(data) != expected:
            sources = ", ".join(map(str, data.sources())) or type(data).__name__
            raise InputError(
                f"The data in {sources} is not what {run.path} was made with: its hash or its "
                "split has changed. Restore the data as it was."
            )
        return cls(run, recipe, data)

    def network(self) -> nn.Module:
        return self.recipe.network_with(self.data, self.run.weights())


def describe(data: DataModule) -> dict[str, Any]:
    """The manifest's entry for the data."""
    rows = data.rows
    names = ("retain", "forget", "test", "unseen", "shadow")
    return {
        "fingerprint": data.fingerprint,
        "records": data.records.fingerprint,
        "split": rows.fingerprint(),
        "classes": data.records.classes,
        "rows": {name: len(getattr(rows, name)) for name in names},
    }


def save_preprocessing(data: DataModule, run: Run) -> None:
    """What was fitted on the training rows. The weights are of no use without it."""
    if "preprocessing" in data.records.notes:
        write_json(run.path / "preprocessing.json", data.records.notes["preprocessing"])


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

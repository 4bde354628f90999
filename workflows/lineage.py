"""A finished run, opened with its data and every request made so far."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from torch import nn

from ..datamodules import DataModule, Request
from ..store.errors import InputError
from ..store.files import write_json
from ..store.run import Run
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


def parent_of(run: Run) -> Path:
    """Where the run that this one started from is, even if both have moved together."""
    parent = run.manifest["lineage"][-1]
    beside = (run.path / parent["relative_path"]).resolve()
    return beside if beside.exists() else Path(parent["path"])

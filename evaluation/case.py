"""The models that an audit is asked about, and the request that they answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from ..core.errors import InputError
from ..datamodules import DataModule, Request
from ..recipes import Training
from ..recipes.trained import Trained, ancestors, network_of
from ..store.ledger import Entry
from ..store.run import Run

RESERVED = ("original", "retrain", "masked logit", "last-layer LEACE")
FROM_MANIFEST = ("method", "status", "epoch", "stop_reason", "cost", "seed", "quality")


@dataclass(frozen=True)
class Candidate:
    """`weights` is its hash."""

    name: str
    network: nn.Module
    path: Path
    weights: str
    run: Run | None = None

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
        requests: All requests so far, the oldest first.
        parents: The run that each request was made of; None if it is gone.
    """

    recipe: Training
    data: DataModule
    requests: list[Entry]
    parents: list[Run | None]
    candidates: list[Candidate]

    def network_before(self, request: int) -> nn.Module | None:
        run = self.parents[request]
        return network_of(run, self.recipe, self.data) if run else None

    def config(self) -> dict[str, Any]:
        """The options of `vestige audit` that name this case."""
        paths = [str(candidate.path) for candidate in self.candidates]
        if self.candidates[0].run or not self.parents[-1]:
            return {"runs": paths}
        forget = Request(**self.requests[-1].request()).options()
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
    requests = first.run.manifest.requests
    return Case(first.recipe, first.data, requests, ancestors(first.run), candidates)


def case_of_weights(original: Trained, request: Request, files: Sequence[Path | str]) -> Case:
    request = request.resolved(original.data.records)
    data, paths = original.data.forgetting(request), [Path(f).expanduser().resolve() for f in files]
    candidates, before = [], original.network()
    for name, path in zip(names_for(paths), paths, strict=True):
        network, found = original.recipe.read(path, data, before)
        candidates.append(Candidate(name, network, path, found))
    requests = [*original.run.manifest.requests, Entry(**request.plain())]
    return Case(
        original.recipe, data, requests, [*ancestors(original.run), original.run], candidates
    )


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

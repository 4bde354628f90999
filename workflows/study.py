"""Run a grid of unlearning runs and audits, and rank the methods."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..auditing.metrics import Diagnostics
from ..core.errors import InputError, RunError
from ..core.forking import forked
from ..core.settings import Spec, class_path, import_class, instantiate, plain
from ..datamodules import DataModule
from ..datamodules.eval_sets import eval_set_of
from ..evaluation.grid import Grid, Source, merged, method_of
from ..evaluation.preflight import accuracy_on
from ..evaluation.shadows import SHADOWS
from ..lightning_modules import Retrain, Unlearner
from ..lightning_modules.cost import row_flops
from ..recipes import BuiltInTraining
from ..recipes.trained import Trained
from ..recipes.trainers import device_for, placement
from ..store.files import read_json, write_json
from ..store.hashing import derive_seed
from ..store.run import LOCK, Run
from .audit import audit
from .train import train
from .unlearn import unlearn

OUTCOME = "outcome.json"
RETRAIN = class_path(Retrain)
# Up to this many operations a row, a second core does not speed up a training step.
SMALL_ROW_FLOPS = 2 * 10**6

Methods = dict[str, tuple[Spec, dict[str, Any]]]


def plan(grid: Grid) -> dict[str, int]:
    """How many models of each kind the study trains. Bad methods and requests are refused."""
    grid = grid.scaled()
    counts = dict.fromkeys(("originals", "references", "shadows", "unlearning runs"), 0)
    sources = grid.sources()
    for source in sources:
        # An existing run shares its references among the seeds, except for a drawn fraction.
        first = source.config is not None or source is sources[0]
        if source.config is not None:
            counts["originals"] += 1
            pool = instantiate(source.config["data"], DataModule).shadow_fraction
            counts["shadows"] += SHADOWS * bool(pool and grid.references)
        for name in grid.requests:
            request = grid.request(name, source.seed)
            counts["references"] += grid.references * (first or request.fraction is not None)
            counts["unlearning runs"] += len(_serving(source, request.kind))
    return counts | {"same-budget retrains, at most": counts["unlearning runs"]}


def study(
    grid: Grid,
    out: Path | str,
    *,
    shard: tuple[int, int] = (0, 1),
    diagnostics: Diagnostics | None = None,
    trainer: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Run this shard's part, and summarise all that is finished, as `study.json` holds it."""
    from ..reporting.study import summarise

    plan(grid)
    grid, trainer, diagnostics = grid.scaled(), trainer or {}, diagnostics or Diagnostics()
    if placement(trainer)[1] > 1:
        raise InputError("A study uses one device. Give each device a --shard instead.")
    parent = Trained.open(grid.original) if grid.original else None
    config = plain(asdict(grid)) | {"diagnostics": asdict(diagnostics)}
    identity = [config | {"roots": None}, parent and parent.run.manifest.weights]
    folder = Run.claim(out, identity, config | {"trainer": trainer}, command="study")
    sources = grid.sources()
    for source in sources[shard[0] :: shard[1]]:
        for name in grid.requests:
            Cells(grid, source, name, folder.path, diagnostics, trainer, parent).run()

    with FileLock(folder.path / LOCK):
        outcomes = [
            folder.path / s.folder / name / OUTCOME for s in sources for name in grid.requests
        ]
        finished = [read_json(path) for path in outcomes if path.exists()]
        summary = summarise(folder.path, grid.title, finished, len(outcomes) - len(finished))
        folder.update(status="running" if summary["pending"] else "done")
    return summary


@dataclass
class Cells:
    """All the methods on one request of one original. They share its references and its audit."""

    grid: Grid
    source: Source
    request: str
    root: Path
    diagnostics: Diagnostics
    trainer: dict[str, Any]
    parent: Trained | None

    def run(self) -> None:
        folder = self.root / self.source.folder / self.request
        if (folder / OUTCOME).exists() and not read_json(folder / OUTCOME)["failures"]:
            return
        print(f"{self.source.name}, seed {self.source.seed}, {self.request}", file=sys.stderr)
        self.failures: dict[str, str] = {}
        budgets: dict[str, float] = {}
        outcome: dict[str, Any] = {"report": None}
        with self._surviving("all"):
            parent = self.parent = self.parent or self._original()
            methods = _serving(self.source, self.grid.request(self.request, 0).kind)
            built_in = isinstance(parent.recipe, BuiltInTraining)
            small = built_in and row_flops(parent.network(), parent.data) <= SMALL_ROW_FLOPS
            runs = self._run_all(methods, folder, overlap=small)
            if built_in:
                budgets = self._same_budgets(runs, folder, overlap=small)
            page = self.grid.pages and self.source.seed == self.grid.seeds[0]
            # A method that failed last time and ran now makes this another audit.
            out = folder / (f"audit-of-{len(runs)}" if self.failures else "audit")
            options = {"references": self.grid.references, "html": page, **self._shared()}
            audit([run.path for run in runs.values()], out, **options)
            outcome["report"] = str((out / "report.json").relative_to(self.root))
        about = {"original": self.source.name, "request": self.request, "seed": self.source.seed}
        write_json(
            folder / OUTCOME, about | outcome | {"budgets": budgets, "failures": self.failures}
        )

    def _same_budgets(self, runs: dict[str, Run], folder: Path, overlap: bool) -> dict[str, float]:
        """For each run, the test accuracy of a retrain that costs as much."""
        labels, retrains = {}, {}
        for name, run in runs.items():
            if name not in self.failures and run.manifest.method["class_path"] != RETRAIN:
                epochs = self._budget(run)
                labels[name] = label = f"Retrain, {epochs} epoch{'s' * (epochs > 1)}"
                spec = {"class_path": RETRAIN, "init_args": {"epochs": epochs, "stop_after": None}}
                retrains[label] = spec, {"curves": "accuracy"}
        done = self._run_all(retrains, folder, overlap)
        found = {label: self._test_accuracy(run) for label, run in done.items()}
        return {name: found[label] for name, label in labels.items() if label in found}

    def _test_accuracy(self, run: Run) -> float:
        """On the rows that the audit gives the methods' for."""
        trained = Trained.open(run.path)
        eval_set, network = eval_set_of(trained.data, "audit"), trained.network()
        rows = eval_set.rows[eval_set.test]
        return accuracy_on(network.to(device_for(self.trainer)), trained.data, rows)

    def _run_all(self, methods: Methods, folder: Path, overlap: bool) -> dict[str, Run]:
        def attempt(name: str) -> tuple[Run | None, str | None]:
            run, (spec, options) = None, methods[name]
            with self._surviving(name):
                run = self._unlearn(spec, folder / name, **options)
                if run.manifest.status == "diverged":
                    raise RunError(run.manifest.stop_reason)
            return run, self.failures.get(name)

        # The first run trains the references on all cores, unless some run can do without them.
        here = int(not any(self._stands_alone(*method) for method in methods.values()))
        results = forked([partial(attempt, name) for name in methods], overlap, here)
        found = dict(zip(methods, results, strict=True))
        self.failures |= {name: why for name, (_, why) in found.items() if why is not None}
        return {name: run for name, (run, _) in found.items() if run}

    def _original(self) -> Trained:
        config = dict(self.source.config or {})
        data, network = instantiate(config.pop("data"), DataModule), config.pop("network")
        config["trainer"] = config.get("trainer", {}) | self.trainer
        config.pop("seed_everything", None)
        out = self.root / self.source.folder / "original"
        train(data, network, out, seed=self.source.seed, **config)
        return Trained.open(out, data.settings())

    def _unlearn(self, spec: dict[str, Any], out: Path, **options: Any) -> Run:
        assert self.parent is not None
        request = self.grid.request(self.request, self.source.seed)
        references = None if self._stands_alone(spec, options) else self.grid.references
        options = {"curves": self.grid.curves, "references": references, **options}
        if not self.grid.refit_statistics:
            spec = merged(spec, {"init_args": {"refit_statistics": False}})
        seed = self.source.seed
        if import_class(spec["class_path"], Unlearner).exact:
            # From the original's first weights, a retrain would resemble it more than others do.
            seed = derive_seed(seed, "retrain") % 2**31
        return unlearn(self.parent, spec, request, out, seed=seed, **options, **self._shared())

    def _stands_alone(self, spec: Spec, options: dict[str, Any]) -> bool:
        """An exact method needs references only for its curves."""
        curves = options.get("curves", self.grid.curves)
        return import_class(spec["class_path"], Unlearner).exact and curves == "accuracy"

    def _budget(self, run: Run) -> int:
        """The whole epochs of retraining nearest to what the run cost."""
        assert self.parent is not None
        outline = self.parent.recipe.outline(self.parent.data)
        full = max(math.ceil(outline.sweeps), 1) if outline else 1
        return min(max(round((run.manifest.cost.share_of_retrain or 1) * full), 1), full)

    def _shared(self) -> dict[str, Any]:
        return {"diagnostics": self.diagnostics, "trainer": self.trainer}

    @contextmanager
    def _surviving(self, name: str) -> Iterator[None]:
        """One cell's failure, running out of memory included, must not cost the others."""
        try:
            yield
        except OSError:
            # A full disk, say, would fail them all.
            raise
        except Exception as error:
            worded = isinstance(error, InputError | RunError)
            self.failures[name] = str(error) if worded else repr(error)
            print(f"  {name} failed: {self.failures[name]}", file=sys.stderr)


def _serving(source: Source, kind: str) -> Methods:
    """The methods that take this kind of request."""
    methods = {name: method_of(name, options) for name, options in source.methods.items()}
    return {
        n: m
        for n, m in methods.items()
        if kind in import_class(m[0]["class_path"], Unlearner).kinds
    }

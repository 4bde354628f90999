"""Audit unlearned models on the audit rows, beside the original and the retrains."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..auditing import Metrics, Outputs
from ..auditing.metrics import Diagnostics, accuracy_metrics, forest_metrics, leave_one_out
from ..callbacks.monitor import moved
from ..callbacks.observe import observe
from ..callbacks.shadows import fit_forest, references_as_shadows
from ..datamodules.panels import panel_of
from ..networks import find_taps
from ..store.errors import InputError
from ..store.files import read_json, write_json
from ..store.run import FORMAT, Run
from . import references as extra
from .lineage import Trained, parent_of
from .trainers import device_for


def audit(
    runs: Sequence[Path | str],
    out: Path | str,
    *,
    references: int = 6,
    diagnostics: Diagnostics | None = None,
    trainer: dict[str, Any] | None = None,
    data: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Audit runs that answer the same request. Returns what `report.json` holds."""
    candidates = _open(runs)
    first = Trained.open(candidates[0].path, data)
    original = Run.open(parent_of(first.run))
    extra.check_count(references)
    recipe, dataset, device = first.recipe, first.data, device_for(trainer or {})
    diagnostics = diagnostics or Diagnostics()
    networks = [recipe.network_with(dataset, run.weights()) for run in (original, *candidates)]

    config = {"references": references, "diagnostics": asdict(diagnostics)}
    folder = Run.claim(
        out,
        identity=[config, [(run.path.name, run.manifest["weights"]) for run in candidates]],
        config={"runs": [str(run.path) for run in candidates], **config},
        command="audit",
    )
    if folder.finished:
        return read_json(folder.path / "report.json")

    retrains = [r.network for r in extra.references(recipe, dataset, references, trainer)]
    shadows = extra.shadows(recipe, dataset, trainer) if references else []
    shadows = shadows or references_as_shadows(dataset, retrains, "audit")
    panel = panel_of(dataset, "audit")
    taps = find_taps(networks[0], dataset.inputs(dataset.rows.train[:2]), recipe.layers)
    with moved([*networks, *retrains, *(shadow.network for shadow in shadows)], device):
        attack = fit_forest(dataset, shadows, cached=True)
        before, *after = (observe(n, dataset, panel, taps) for n in networks)
        yardsticks = [observe(n, dataset, panel, taps, cached=True) for n in retrains]

    def measure(outputs: Outputs, others: Sequence[Outputs]) -> Metrics:
        metrics = accuracy_metrics(panel, outputs).include(forest_metrics(panel, outputs, attack))
        return metrics.include(diagnostics(panel, outputs, before, others))

    def entry(name: str, metrics: Metrics) -> dict[str, Any]:
        return {"name": name, "metrics": dict(metrics), "absent": metrics.absent}

    report = {
        "format": FORMAT,
        "request": {**first.run.manifest["requests"][-1], "kind": dataset.rows.kind},
        "twins": dataset.twins(),
        "candidates": [
            entry(run.path.name, measure(outputs, yardsticks))
            for run, outputs in zip(candidates, after, strict=True)
        ],
        "controls": [entry("original", measure(before, yardsticks))],
        "retrains": [
            entry(f"retrain-{k}", metrics)
            for k, metrics in enumerate(leave_one_out(measure, yardsticks), 1)
        ],
    }
    write_json(folder.path / "report.json", report)
    folder.update(status="done")
    return report


def _open(paths: Sequence[Path | str]) -> list[Run]:
    runs = [Run.open(path) for path in paths]
    if not runs:
        raise InputError("Name the run folders to audit.")
    for run in runs:
        if not run.manifest["requests"]:
            raise InputError(f"{run.path} has unlearned nothing. Audit a run of `vestige unlearn`.")
        if _question(run) != _question(runs[0]):
            raise InputError(
                f"{runs[0].path} and {run.path} differ in their original or their request. "
                "Audit them separately."
            )
    return runs


def _question(run: Run) -> tuple[object, ...]:
    return run.manifest["lineage"][-1]["weights"], run.manifest["data"]

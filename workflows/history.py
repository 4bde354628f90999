"""What an audit says about a model's past: earlier requests, its recipe, and leftover copies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..callbacks.monitor import moved
from ..callbacks.observe import logits_of
from ..datamodules import Request
from ..store import cache
from .candidates import Case
from .examination import Examination

# How far the references' accuracy may lie from an adopted model's, before other allowances.
RECIPE_TOLERANCE = 0.03


def earlier_examinations(
    case: Case, latest: Examination
) -> Iterator[tuple[dict[str, Any], Examination]]:
    """Each earlier request, and its examination. The latest references never saw its rows."""
    data, rows = case.data, case.data.split(case.data.records)
    for number, request in enumerate(case.requests[:-1]):
        rows = Request(**request).apply(data.records, rows)
        train = np.union1d(data.rows.retain, rows.forget)
        then = replace(data.rows, train=train, forget=rows.forget, classes=rows.classes)
        exam = replace(latest, data=data.with_rows(then), original=case.network_before(number))
        yield Request(**request).summary(data.records, rows), exam


def recipe_problem(case: Case, exam: Examination) -> str | None:
    """References that differ from an adopted model in accuracy are no yardstick for it."""
    root = case.befores[0]
    if not (root and root.manifest["command"] == "adopt" and exam.retrains):
        return None
    panel, network, rows = exam.panel, case.network_before(0), case.data.rows
    assert network is not None
    # A retrain has less data, so it may do somewhat worse.
    removed = 0 if rows.classes else 1 - len(rows.retain) / root.manifest["data"]["rows"]["retain"]
    for name, at in (("held-out", panel.test), ("training", panel.retain)):
        if len(at) == 0:
            continue
        with moved([network], exam.device):
            logits = logits_of(network, case.data, panel.rows[at])
        logits[:, list(rows.gone)] = -np.inf
        own = logits.argmax(1) == panel.labels[at]
        theirs = np.array([r.logits[at].argmax(1) == panel.labels[at] for r in exam.retrains])
        noise = np.sqrt((own != theirs).mean() / len(at) + theirs.mean(1).var())
        if abs(own.mean() - theirs.mean()) > RECIPE_TOLERANCE + removed / 5 + 2 * noise:
            return (
                f"The training recipe is wrong: retraining with it gives a {name} accuracy of "
                f"{theirs.mean():.3f}, and the adopted model has {own.mean():.3f}. The references "
                "are then no yardstick. Adopt the model again with its true --model options."
            )
    return None


def remaining_copies(case: Case, report_folder: str) -> list[dict[str, Any]]:
    """Where the forgotten data, or what was learned from it, still is."""
    places: list[tuple[object, str]] = [(path, "The data itself.") for path in case.data.sources()]
    files = (request.get(way) for request in case.requests for way in ("ids", "groups"))
    places += [(file, "The request.") for file in files if isinstance(file, str)]
    if len(case.requests) > 1:
        places.append(("Reports of earlier requests", "Their retrained.pt learned from this data."))
    for run in filter(None, case.befores):
        places.append((run.path, "An earlier model and its checkpoints, which learned from it."))
        if source := run.manifest.get("source"):
            places.append((source, "The checkpoint that was adopted."))
    for run in (candidate.run for candidate in case.candidates if candidate.run):
        if run.checkpoint.exists():
            what = "Optimiser state and earlier epochs. Safe to delete now."
            places.append((run.checkpoint.parent, what))
        if (run.path / "preprocessing.json").exists():
            what = "A vocabulary, or scales and categories, fitted earlier. The model needs it."
            places.append((run.path / "preprocessing.json", what))
        if any("named" in request for request in case.requests):
            places.append(
                (run.path / "manifest.json", "The ids, kept so that they stay forgotten.")
            )
    if entries := cache.entries_of(case.data.records.fingerprint, case.data.sources()):
        what = (
            f"Decoded rows, models and outputs: {len(entries)} entries. "
            "The command vestige cache removes them."
        )
        places.append((cache.root(), what))
    if case.data.rows.kind == "records":
        places.append((report_folder, "This report names the records."))
    return [{"path": str(path), "holds": what} for path, what in places]

"""The copies of forgotten data that an audit knows of."""

from ..store import cache
from .case import Case
from .report import Copy


def remaining_copies(case: Case, report_folder: str) -> list[Copy]:
    """Where the forgotten data, or what was learned from it, still is."""
    places: list[tuple[object, str]] = [(path, "The data itself.") for path in case.data.sources()]
    files = (getattr(request, way) for request in case.requests for way in ("ids", "groups"))
    places += [(file, "The request.") for file in files if isinstance(file, str)]
    if len(case.requests) > 1:
        places.append(
            ("Reports of earlier requests", "Their retrained model learned from this data.")
        )
    for run in filter(None, case.parents):
        places.append((run.path, "An earlier model and its checkpoints, which learned from it."))
        if source := run.manifest.source:
            places.append((source, "The checkpoint that was adopted."))
    for run in (candidate.run for candidate in case.candidates if candidate.run):
        if run.manifest.format == 1 and run.checkpoint.exists():
            what = "Optimiser state and earlier epochs. Safe to delete now."
            places.append((run.checkpoint.parent, what))
        if any(request.named for request in case.requests):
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
    return [Copy(path=str(path), holds=what) for path, what in places]

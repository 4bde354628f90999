"""Where forgotten data, or what was learned from it, still is."""

from collections.abc import Sequence
from pathlib import Path

from ..store import cache
from ..store.ledger import Entry
from ..store.receipt import Copy
from ..store.run import Run

OLD_MODEL = "An earlier model, which learned from the rows."


def remaining_copies(
    run: Run, earlier: Sequence[Path], sources: Sequence[Path], entry: Entry, rows_remain: bool
) -> list[Copy]:
    """`run` descends from all the `earlier` runs, or is the last of them."""
    places: list[tuple[object, str]] = []
    if rows_remain:
        places += [(path, "Your data. Some of it is still theirs.") for path in sources]
    if isinstance(file := entry.asked.ids or entry.asked.groups, str):
        places.append((file, "Your request file."))
    first = next(iter(run.lineage(1)), run)
    if first and first.manifest.source and Path(first.manifest.source).exists():
        places.append((first.manifest.source, "Your own model, from before any request."))
    places += [(path, OLD_MODEL) for path in earlier]
    if cache.root().exists():
        places.append((cache.root(), "Vestige's cache of decoded rows, models and outputs."))
    if entry.named:
        places.append((run.path, "Their names and row ids, kept so that they stay forgotten."))
    return [Copy(path=str(path), holds=what) for path, what in places]


def earlier_models(run: Run) -> list[Path]:
    """The folders in a run's lineage that still have their model. No manifest is opened."""
    places = (run.places_of(link) for link in run.manifest.lineage)
    name = run.manifest.files[0]
    return [found[0] for found in places if found and (found[0] / name).exists()]

"""Other runs of the same model, which may have forgotten people that this one has not."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..core.errors import InputError
from ..core.imports import MANIFEST
from ..datamodules.records import is_among
from ..datamodules.snapshot import LEARNED, Snapshot
from ..store.run import Run


def runs_in(folders: Iterable[Path], skipped: Collection[Path] = ()) -> Iterator[Run]:
    """Two levels down, and all through a study."""
    patterns = f"*/{MANIFEST}", f"*/*/{MANIFEST}"
    waiting = [file for folder in folders for pattern in patterns for file in folder.glob(pattern)]
    for file in waiting:
        with suppress(InputError, OSError):
            if file.parent not in skipped:
                run = Run.at(file.parent.resolve())
                if run.manifest.command == "study":
                    waiting += run.path.glob(f"*/**/{MANIFEST}")
                yield run


def learned_again(runs: Iterable[Run], rows: Snapshot) -> dict[str, list[str]]:
    """For each of these runs, those whom it was asked to forget and who are among the `rows`."""
    asked = {run.path: named_in(run) for run in runs if run.manifest.status == "done"}
    has, learned = (rows.left == 0) & (rows.splits & LEARNED > 0), {}
    for way, texts in (("ids", rows.ids), ("groups", rows.people)):
        names = {name for named in asked.values() for name in named[way]}
        found = texts[has & is_among(texts, names)] if texts is not None else ()
        learned[way] = set(map(str, found))
    each = {
        str(path): sorted(name for way in named for name in named[way] if name in learned[way])
        for path, named in sorted(asked.items())
    }
    return {path: names for path, names in each.items() if names}


def named_in(run: Run) -> dict[str, set[str]]:
    """The `ids` and the `groups` of all its requests."""
    requests = run.manifest.requests
    return {
        way: {name for request in requests if way in request for name in request.get("named", ())}
        for way in ("ids", "groups")
    }


def other_branches(run: Run, rows: Snapshot) -> dict[str, list[str]]:
    """`learned_again` for the runs beside this one and its parent, as after a stale --original."""
    own = {run.path, *(place for link in run.manifest.lineage for place in run.places_of(link))}
    near = runs_in({run.path.parent, Path(run.manifest.lineage[-1].path).parent}, own)
    return learned_again((one for one in near if one.manifest.root == run.manifest.root), rows)

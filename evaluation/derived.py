"""Vestige's own files that derive from the people whom a run has forgotten."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..datamodules.records import is_among
from ..datamodules.snapshot import Snapshot
from ..store import cache
from ..store.files import PARTIAL, read_json
from ..store.ledger import EVENTS, Audit, Ledger
from ..store.receipt import Copy
from ..store.run import PREPROCESSING, SNAPSHOT, Run
from .branches import learned_again, named_in, runs_in

OF_A_MODEL = {
    PREPROCESSING: "preprocessing",
    "checkpoints": "checkpoints",
    "updates.pt": "logged updates",
    "exposure": "per-record tables",
    SNAPSHOT: "hashes of rows",
}
TABLES = ("records.csv", "people.csv", "newly_exposed.csv")
COMPARED_IDS = 1000


@dataclass
class Derived:
    """What `erase` deletes, and what it must leave to the user.

    Attributes:
        runs: Those that lose their model.
        undone: Those of them that forgot people whom the current model has, with the names.
        searched: The folders in which other runs and reports were looked for.
    """

    files: list[Copy] = field(default_factory=list)
    entries: list[cache.Entry] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    undone: dict[str, list[str]] = field(default_factory=dict)
    left: list[Copy] = field(default_factory=list)
    searched: list[Path] = field(default_factory=list)

    def add(self, folder: Path, names: dict[str, str]) -> None:
        """By name alone, so that whatever else the user keeps in the folder stays."""
        names = names | {file.name: "an unfinished file" for file in folder.glob(f".*{PARTIAL}")}
        for name, holds in names.items():
            plain = Path(name).name == name and name not in ("", "..")
            if plain and ((folder / name).exists() or (folder / name).is_symlink()):
                self.files.append(Copy(path=str(folder / name), holds=holds))


def derived_from(current: Run) -> Derived:
    """Nothing is written, and the data is not opened."""
    lineage, own = [run for run in current.lineage() if run], current.manifest
    found = Derived(searched=sorted({run.path.parent for run in (*lineage, current)}))
    rows = Snapshot.load(current.checked(SNAPSHOT)) if own.format > 1 else None
    others = {run.path: run for run in (*runs_in(found.searched), *lineage)}
    others.pop(current.path, None)
    models = [run for run in others.values() if run.manifest.recipe]
    family = [run for run in models if run.manifest.root == own.root]
    fingerprints = {run.manifest.data.records for run in (*family, current)}

    for run in models:
        if run not in family:
            if run.manifest.data.records in fingerprints and not run.erased:
                found.left.append(Copy(path=str(run.path), holds="another model of the same data"))
        elif _continues(run, current) or _is_clean(run, current, rows):
            continue
        elif run.manifest.started > own.started and run not in lineage:
            found.left.append(Copy(path=str(run.path), holds="a newer model, which may know them"))
        else:
            # An unfinished run does not list its files yet.
            names = run.manifest.files if run.finished else own.files
            before = len(found.files)
            found.add(run.path, dict.fromkeys(names, "an older model") | OF_A_MODEL)
            found.runs += [run] * (len(found.files) > before)
    found.undone = learned_again(found.runs, rows) if rows else {}
    found.add(current.path, {"exposure": OF_A_MODEL["exposure"]})
    if own.format == 1:
        found.add(current.path, {"checkpoints": OF_A_MODEL["checkpoints"]})

    earlier = [run for run in family if not _continues(run, current)]
    hashes = {link.weights for link in own.lineage} | {run.manifest.weights for run in earlier}
    folders = {run.path for run in others.values() if run.manifest.command == "audit"}
    for folder in sorted(folders.union(_noted_reports(current, earlier))):
        _add_report(found, folder, hashes, own.weights)

    paths = [path for run in (*family, current) for path in run.manifest.data_paths]
    exports = [entry.data for entry in cache.entries() if rows and _same_table(entry, rows)]
    found.entries = cache.entries_of([*fingerprints, *exports], paths)
    return found


def _continues(run: Run, current: Run) -> bool:
    """Whether it is a copy of the current run, or descends from it."""
    count, chain = len(current.manifest.requests), [link.weights for link in run.manifest.lineage]
    at = [*chain, run.manifest.weights][count : count + 1]
    asked = run.manifest.requests[:count] == current.manifest.requests
    return asked and at == [current.manifest.weights]


def _is_clean(run: Run, current: Run, rows: Snapshot | None) -> bool:
    """Whether its own records show that it never had any of the forgotten."""
    manifest = run.manifest
    if rows is None or run.erased or not (manifest.exact or not manifest.requests):
        return False
    try:
        theirs = Snapshot.load(run.checked(SNAPSHOT))
    except InputError:
        return False
    live, requests = theirs.left == 0, current.manifest.requests
    named = named_in(current)
    held = is_among(theirs.ids[live], [*named["ids"], *rows.ids[rows.left > 0].tolist()]).any()
    if theirs.people is not None:
        held |= is_among(theirs.people[live], named["groups"]).any()
    # A snapshot has no labels, so it cannot show that a class is absent.
    classes = [request for request in requests if "classes" in request]
    return not held and all(request in manifest.requests for request in classes)


def _noted_reports(current: Run, earlier: list[Run]) -> Iterator[Path]:
    for ledger in (current.ledger(), *(Ledger.read(run.path / EVENTS) for run in earlier)):
        yield from (Path(event.report) for event in ledger.events if isinstance(event, Audit))


def _add_report(found: Derived, folder: Path, earlier: set[str], current: str) -> None:
    try:
        report = read_json(folder / "report.json")
        original = report["provenance"]["original_weights"]
        candidates = {candidate["weights"] for candidate in report["candidates"]}
        offered = Run.at(folder).manifest.files if report["format"] > 1 else ["retrained.pt"]
    except (OSError, ValueError, KeyError, TypeError):
        return
    if original not in earlier and not candidates & {*earlier, current}:
        return
    names = dict.fromkeys(TABLES, "a per-record table")
    if report["format"] == 1 and report["request"]["kind"] == "records":
        names["report.html"] = "a report that shows records' labels"
    # The retrain beside the current run's own report never saw any of them.
    if current not in candidates or report["format"] == 1:
        names |= {name: "an older model" for name in offered if name.startswith("retrained")}
        names[PREPROCESSING] = OF_A_MODEL[PREPROCESSING]
    found.add(folder, names)


def _same_table(entry: cache.Entry, rows: Snapshot) -> bool:
    """An export that was read once, perhaps by a command that failed, and that no run names."""
    if not (file := entry.path / "ids.npy").exists() or not (entry.path / "about.json").exists():
        return False
    ids = np.load(file, mmap_mode="r")
    some = ids[:: len(ids) // COMPARED_IDS + 1].tolist()
    own = read_json(entry.path / "about.json")["notes"].get("id")
    return bool(own) and is_among(rows.ids, some).sum() > len(some) / 2

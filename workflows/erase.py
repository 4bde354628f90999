"""Delete Vestige's own copies of the people whom a run has forgotten."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from ..core.errors import InputError, listing
from ..evaluation.derived import Derived, derived_from
from ..store import cache
from ..store.ledger import Erasure, note_event
from ..store.run import Run, now


def erase(run: Path | str, *, yes: bool = False) -> Derived:
    """List what derives from the forgotten, and with `yes` delete it. It is safe to repeat."""
    current = Run.open(run)
    if not current.manifest.requests:
        raise InputError(f"{current.path} has forgotten no one. Give the run of the last request.")
    if current.manifest.status != "done":
        raise InputError(f"{current.path} diverged, so the older models are still needed.")
    # The older models go only while the one that replaces them is whole.
    for name in current.manifest.sha256:
        current.checked(name)
    if current.manifest.format == 1:
        current.weights()
    if current.manifest.wrecked:
        raise InputError(f"{current.path} wrecked its model, so the older ones are still needed.")
    found = derived_from(current)
    if found.undone:
        other, names = next(iter(found.undone.items()))
        raise InputError(
            f"{other} forgot {listing(names)}, whom {current.path} has learned. Forget them with "
            f"--original {current.path} first. If that run was only a trial, delete its folder."
        )
    paths = [file.path for file in found.files] + [str(entry.path) for entry in found.entries]
    if not (yes and paths):
        return found

    record = Erasure(at=now(), run=str(current.path))
    with ExitStack() as locks:
        for older in found.runs:
            locks.enter_context(older.working())
        note_event(current.path, record.updated(files=paths))
        for older in (older for older in found.runs if not older.erased):
            note_event(older.path, record.updated(took_model=True))
        for path in (Path(file.path) for file in found.files):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    for entry in found.entries:
        cache.remove(entry.path)
    note_event(current.path, record.updated(at=now(), done=True))
    return found

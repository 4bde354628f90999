"""A run folder and its manifest."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import torch
import yaml
from filelock import FileLock, Timeout

from ..core.errors import InputError
from ..core.imports import MANIFEST
from .files import PARTIAL, read_json, read_tensors, write_json, write_text
from .hashing import digest, file_hashes, weights_digest
from .ledger import EVENTS, LEDGER, Erasure, Ledger
from .manifest import Link, Manifest, Saved
from .migration import upgraded

FORMAT = 2
SNAPSHOT = "snapshot.npz"
PREPROCESSING = "preprocessing.json"
LOCK, WORKING = ".lock", ".working"
LIBRARIES = ("vestige", "torch", "lightning", "scikit-learn", "numpy")


class Run:
    """The folder that one command writes."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest

    @classmethod
    def at(cls, path: Path) -> Self:
        """Whatever a command has left in `path`."""
        return cls(path, _read_manifest(path))

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Open a finished run that holds a model."""
        path = Path(path).expanduser().resolve()
        if not (path / MANIFEST).is_file():
            problem = f"has no {MANIFEST}" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Give the --out folder of an earlier command.")
        run = cls.at(path)
        if run.manifest.command in ("audit", "study"):
            raise InputError(f"{path} holds a report, not a model. Give a model's run folder.")
        if not run.finished:
            raise InputError(f"{path} is unfinished. Repeat the command that started it.")
        if erasure := run.erased:
            raise InputError(
                f"The model in {path} was erased on {erasure.at[:10]}. Use {erasure.run}, or a "
                "later run."
            )
        return run

    @classmethod
    def existing(cls, path: Path | str, identity: object) -> Self | None:
        """This same run, if `path` holds it. Anything else in `path` is refused."""
        path = Path(path).expanduser().resolve()
        if (path / MANIFEST).is_file():
            run = cls.at(path)
            if run.manifest.identity != digest(identity):
                raise InputError(
                    f"{path} holds another run, made with other settings or data. "
                    "Choose a new --out."
                )
            return run
        if path.is_file() or (path.is_dir() and any(map(_is_foreign, path.iterdir()))):
            raise InputError(f"{path} is not an empty folder. Choose a new --out.")
        return None

    @classmethod
    def claim(
        cls, path: Path | str, identity: object, config: dict[str, Any], **manifest: Any
    ) -> Self:
        """Start a run in `path`, or return the one with the same `identity` that is there."""
        path = Path(path).expanduser().resolve()
        cls.existing(path, identity)
        path.mkdir(parents=True, exist_ok=True)
        # The ranks of a cluster job all arrive here at once.
        with FileLock(path / LOCK):
            run = cls.existing(path, identity)
            if run is None:
                begun: dict[str, Any] = {
                    "format": FORMAT,
                    "status": "running",
                    "started": now(),
                    "versions": versions(),
                }
                run = cls(path, Manifest(identity=digest(identity), **begun | manifest))
                run.update()
            if not (path / "config.yaml").exists():
                text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
                write_text(path / "config.yaml", text)
        return run

    @property
    def finished(self) -> bool:
        return self.manifest.status != "running"

    @property
    def erased(self) -> Erasure | None:
        """The erasure that took this run's model, on behalf of another."""
        events = Ledger.read(self.path / EVENTS).events
        return next((e for e in events if isinstance(e, Erasure) and e.took_model), None)

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keep other commands out. The further ranks of this command do not ask."""
        try:
            lock = FileLock(self.path / WORKING).acquire(timeout=0)
        except Timeout as error:
            raise InputError(f"Another process is writing {self.path}. Wait for it.") from error
        with lock:
            yield

    def update(self, **fields: Any) -> None:
        self.manifest = self.manifest.updated(**fields)
        write_json(self.path / MANIFEST, self.manifest.plain())

    def finish(self, saved: Saved, status: str, **fields: Any) -> None:
        """Call this last: until then, the run counts as unfinished."""
        fields["sha256"] = fields.get("sha256") or file_hashes(self.path, [*saved.files, SNAPSHOT])
        self.update(status=status, **saved.plain(), **fields)

    def lineage(self, first: int | None = None) -> list[Self | None]:
        """The run that each request was made of, the oldest first; None where it is gone."""
        found = []
        for link in self.manifest.lineage[:first]:
            same = (self.at(place) for place in self.places_of(link))
            found.append(next((r for r in same if r.manifest.weights == link.weights), None))
        return found

    def places_of(self, link: Link) -> list[Path]:
        # The relative path finds runs that have moved together.
        places = (self.path / link.relative_path).resolve(), Path(link.path)
        return [place for place in places if (place / MANIFEST).exists()]

    def checked(self, name: str) -> Path:
        """One of the files in the manifest's `sha256`, if it is as the run wrote it."""
        found = file_hashes(self.path, [name]).get(name)
        if found is None or found != self.manifest.sha256.get(name):
            raise InputError(f"{self.path / name} is not the file that this run wrote. Restore it.")
        return self.path / name

    def ledger(self) -> Ledger:
        """With what has happened to the run since. Format 1 has only that."""
        own = [self.checked(LEDGER)] if self.manifest.requests and self.manifest.format > 1 else []
        return Ledger.read(*own, self.path / EVENTS)

    def preprocessing(self) -> dict[str, Any] | None:
        file = self.path / PREPROCESSING
        try:
            fitted = read_json(file) if file.exists() else None
            # Format 1 has no hash of it, but one of the rows that it gives.
            if self.manifest.preprocessing in (None, digest(fitted)):
                return fitted
        except ValueError:
            pass
        raise InputError(f"{file} is not the file that this run wrote. Restore it.")

    def weights(self) -> dict[str, torch.Tensor]:
        weights = read_tensors(self.path / "weights.pt")
        if weights_digest(weights) != self.manifest.weights:
            raise InputError(
                f"{self.path / 'weights.pt'} is not the file that this run wrote. "
                "Restore it, or repeat the run in a new folder."
            )
        return weights


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _is_foreign(file: Path) -> bool:
    return file.name not in (LOCK, WORKING, f".{MANIFEST}{PARTIAL}")


def _read_manifest(folder: Path) -> Manifest:
    try:
        stored = read_json(folder / MANIFEST)
        if stored["format"] <= FORMAT:
            return Manifest(**upgraded(stored))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged, or is not Vestige's. Choose another folder."
        ) from error
    raise InputError(f"{folder} was written by a newer Vestige. Upgrade to open it.")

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
from .hashing import digest, weights_digest
from .manifest import Manifest, Saved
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
    def open(cls, path: Path | str) -> Self:
        """Open a finished run that holds a model."""
        path = Path(path).expanduser().resolve()
        if not (path / MANIFEST).is_file():
            problem = f"has no {MANIFEST}" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Give the --out folder of an earlier command.")
        run = cls(path, _read_manifest(path))
        if run.manifest.command in ("audit", "study"):
            raise InputError(f"{path} holds a report, not a model. Give a model's run folder.")
        if not run.finished:
            raise InputError(f"{path} is unfinished. Repeat the command that started it.")
        return run

    @classmethod
    def existing(cls, path: Path | str, identity: object) -> Self | None:
        """This same run, if `path` holds it. Anything else in `path` is refused."""
        path = Path(path).expanduser().resolve()
        if (path / MANIFEST).is_file():
            run = cls(path, _read_manifest(path))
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
                versions = {name: version(name) for name in LIBRARIES}
                versions = {"python": platform.python_version(), **versions}
                begun: dict[str, Any] = {
                    "format": FORMAT,
                    "status": "running",
                    "started": now(),
                    "versions": versions,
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
        self.update(status=status, **saved.plain(), **fields)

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

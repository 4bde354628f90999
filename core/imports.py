"""Import what a config or a manifest names, and never anything from inside a run folder."""

import importlib
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from .errors import InputError
from .watching import listen

MANIFEST = "manifest.json"
RUN_KEYS = {"format", "identity", "command"}


class CodeInRunFolder(ImportError):
    pass


class _Guard:
    """Finds modules as Python does, and refuses those that lie in a run folder."""

    def __init__(self) -> None:
        self.run_around = cache(run_around)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and (run := self.run_around(Path(spec.origin).parent)):
            raise CodeInRunFolder(
                f"{spec.origin} lies in the run folder {run}, and run folders never supply code. "
                "If you trust the file, move it out"
            )
        return spec


@contextmanager
def no_code_from_runs() -> Iterator[None]:
    """Covers every import, those of the argument parser and of other libraries too."""
    # What the user's modules read as they load counts towards their training.
    listen()
    guard = _Guard()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), guard)
    try:
        yield
    finally:
        sys.meta_path.remove(guard)


def in_a_command() -> bool:
    return any(isinstance(finder, _Guard) for finder in sys.meta_path)


def import_path(path: str) -> Any:
    module, _, name = path.rpartition(".")
    if module.endswith(".__main__"):
        raise InputError(f"{module} is a program, which importing would run. Name a module.")
    try:
        with no_code_from_runs():
            return getattr(importlib.import_module(module), name)
    except CodeInRunFolder as error:
        raise InputError(f"Cannot import {path}: {error}.") from error
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {path}: {error}. Give it as module.Name, and run from the folder "
            "that holds the module, or install it."
        ) from error


def run_around(folder: Path) -> Path | None:
    """The run folder that holds this one, if any."""
    real = folder.resolve()
    return next(filter(_is_run, (real, *real.parents)), None)


def _is_run(folder: Path) -> bool:
    file = folder / MANIFEST
    try:
        # Opening is watched, which makes it slow for the thousands of folders that have none.
        return file.is_file() and set(json.loads(file.read_bytes())) >= RUN_KEYS
    except (OSError, ValueError, TypeError):
        return False

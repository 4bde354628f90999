"""Atomic writes, and reads that never run code."""

import io
import json
import os
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch

from ..core.errors import InputError

PARTIAL = ".partial"


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_tensors(path: Path, value: object) -> None:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    write_bytes(path, buffer.getbuffer())


def read_tensors(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError, IndexError) as error:
        raise InputError(
            f"{path} is damaged, or holds pickled Python objects, which could run code and are "
            "never loaded. Load it yourself if you trust it, and save the weights alone with "
            "torch.save(model.state_dict(), path)."
        ) from error


class Inert(list[Any]):
    """Stands in for a pickled object, whose own class is never imported or called."""

    is_model = False
    # Objects such as enums and paths may be keys.
    __hash__: ClassVar[Any] = object.__hash__

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        parts = ("_modules", "_parameters")
        self.is_model = isinstance(state, dict) and any(state.get(part) for part in parts)


def read_with_stand_ins(path: Path) -> Any:
    """What `torch.save` wrote, with an `Inert` for each object that torch's safe reader refuses."""
    unsafe, mappings = [], set()
    if zipfile.is_zipfile(path):
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        mappings = _mapping_classes(path) if unsafe else set()
    stand_ins: list[Any] = [(_Mapping if name in mappings else Inert, name) for name in unsafe]
    # Given a name, torch would guess the format from its suffix.
    with torch.serialization.safe_globals(stand_ins), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=True)


class _Mapping:
    """Stands in for a subclass of dict, since torch's safe reader fills only real ones."""

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()


def _mapping_classes(path: Path) -> set[str]:
    """The classes whose objects the file fills like dicts, from a dry run on stand-ins alone."""
    names = set()

    class DryRun(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            class Recorder(Inert):
                def __setitem__(self, key: Any, value: Any) -> None:
                    names.add(f"{module}.{name}")

            return Recorder

        def persistent_load(self, pid: object) -> None:
            return None

    with zipfile.ZipFile(path) as archive:
        record = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        DryRun(io.BytesIO(archive.read(record))).load()
    return names


def snapshot(state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A copy of a state dict on the CPU, which later training cannot change."""
    return {
        name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in state.items()
    }

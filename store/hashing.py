"""Content hashes and derived seeds."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import torch


def digest(*parts: object) -> str:
    """SHA-256 of arrays and JSON-like values."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype.str}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True, default=str).encode())
        hasher.update(b"\0")
    return hasher.hexdigest()


def weights_digest(state: Mapping[str, torch.Tensor]) -> str:
    """A hash of the values in a state dict, whatever its device or memory layout."""
    parts: list[object] = []
    for name in sorted(state):
        values = state[name].detach().cpu().contiguous()
        parts += [name, list(values.shape), values.reshape(-1).view(torch.uint8).numpy()]
    return digest(*parts)


def derive_seed(*parts: object) -> int:
    """A seed of its own for each purpose, so that no two random streams are related."""
    return int(digest(*parts)[:15], 16)


def file_hashes(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """What `sha256sum` gives for these files, and for those in these folders."""
    found = {}
    for path in (folder / name for name in names):
        for file in [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*"))):
            with file.open("rb") as stream:
                hashed = hashlib.file_digest(stream, "sha256").hexdigest()
            found[file.relative_to(folder).as_posix()] = hashed
    return found

"""The shipped configs."""

from pathlib import Path

from ..core.errors import InputError

FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(p.relative_to(FOLDER).with_suffix("").as_posix() for p in FOLDER.rglob("*.yaml"))


def find(name: str, folder: str = "") -> Path:
    """A config file, or else the shipped config of that name in `folder`."""
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    if folder + name in names():
        return FOLDER / f"{folder}{name}.yaml"
    shipped = [n.removeprefix(folder) for n in names() if n.startswith("studies/") == bool(folder)]
    raise InputError(f"{name} is neither a file nor a shipped config: {', '.join(shipped)}.")

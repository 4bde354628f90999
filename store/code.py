"""A hash of the code that some modules run, so that the cache notices an edit."""

import ast
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from .hashing import digest

PACKAGE = Path(__file__).parents[1]


def code_digest(modules: Iterable[str], libraries: bool = True) -> str:
    """The user's files by their content, with all that they import.

    With `libraries`, Vestige counts too, and each installed package by its date.
    """
    return digest(_reached(modules, libraries))


def users_modules(modules: Iterable[str]) -> list[str]:
    """These, and all of the user's own that they import."""
    return [name for name, hashed in _reached(modules, False).items() if hashed]


def library_versions(modules: Iterable[str]) -> dict[str, str]:
    """Of the installed packages that the user's files import, as far as they are loaded."""
    names = sorted(name for name, hashed in _reached(modules, False).items() if hashed is False)
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return {name: str(version) for name, version in found.items() if version}


def _reached(modules: Iterable[str], libraries: bool) -> dict[str, object]:
    found: dict[str, object] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in found or top in sys.stdlib_module_names or not top:
            continue
        if top == "vestige":
            found[top] = libraries and _own_code()
        elif (root := _locate(top)) and {"site-packages", "dist-packages"} & set(root.parts):
            found[top] = libraries and root.stat().st_mtime_ns
        elif (file := _locate(name)) and file.is_file():
            source = file.read_bytes()
            found[name] = digest(source.hex())
            package = name if file.stem == "__init__" else name.rpartition(".")[0]
            waiting += [package, *(_imported(source, package) if file.suffix == ".py" else ())]
    return found


def modules_of(things: Iterable[object]) -> set[str]:
    """The modules that define these objects' classes, and their bases."""
    return {base.__module__ for cls in set(map(type, things)) for base in cls.__mro__}


def _locate(name: str) -> Path | None:
    """A module's file, or a bare package's folder. Nothing is imported."""
    if file := getattr(sys.modules.get(name), "__file__", None):
        return Path(file)
    top, *rest = name.split(".")
    with suppress(ImportError, ValueError):
        if spec := find_spec(top):
            if not rest and spec.origin:
                return Path(spec.origin)
            for folder in spec.submodule_search_locations or ():
                path = Path(folder, *rest)
                places = path / "__init__.py", path.with_name(f"{path.name}.py"), path
                if place := next(filter(Path.exists, places), None):
                    return place
    return None


@cache
def _imported(source: bytes, package: str) -> tuple[str, ...]:
    def names() -> Iterator[str]:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and (package or not node.level):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))

    # The file may be halfway through an edit. Its bytes still count.
    with suppress(SyntaxError, ImportError):
        return tuple(names())
    return ()


@cache
def _own_code() -> str:
    folders = sorted(init.parent for init in PACKAGE.glob("*/__init__.py"))
    return digest([file.read_text("utf-8") for f in folders for file in sorted(f.rglob("*.py"))])

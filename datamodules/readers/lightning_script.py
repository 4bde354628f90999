"""Which classes a project gives to LightningCLI. Its saved config does not say.

The project's files are parsed, and not run.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError, listing

DEPTH = 3
ARGUMENTS = ("model_class", "datamodule_class")


@dataclass(frozen=True)
class Script:
    """A file's call of LightningCLI, with the import paths of what it names."""

    path: Path
    cli: str
    model: str | None
    data: str | None


def find_script(given: str | None) -> Script | None:
    """The one under the current folder. None if there is none."""
    root = Path.cwd()
    if given and not (root / given).resolve().is_relative_to(root.resolve()):
        raise InputError(f"{given} is not under the current folder. Run from the project's folder.")
    files = [root / given] if given else _python_files(root, DEPTH)
    found = [script for file in files if (script := _script_in(file))]
    if len(found) > 1:
        names = listing(script.path.relative_to(root) for script in found)
        raise InputError(f"{names} all call LightningCLI. Name yours with --lightning_script.")
    if given and not found:
        raise InputError(f"{given} does not call LightningCLI. Run from the project's folder.")
    return found[0] if found else None


def _python_files(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.suffix == ".py" and path.is_file():
            yield path
        elif depth and path.is_dir() and path.name[0] != "." and path.name not in ("tests", "venv"):
            with suppress(PermissionError):
                yield from _python_files(path, depth - 1)


def _script_in(file: Path) -> Script | None:
    try:
        source = file.read_bytes()
        tree = ast.parse(source if b"CLI" in source else b"")
    except (OSError, SyntaxError, ValueError):
        return None
    names: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(Path.cwd()).parts[: -node.level] if node.level else ()
            module = ".".join([*package, *filter(None, [node.module])])
            names |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            names[node.name] = f"{file.stem}.{node.name}"

    def path_of(node: ast.expr | None) -> str | None:
        if not isinstance(node, ast.Name | ast.Attribute):
            return None
        first, dot, rest = ast.unparse(node).partition(".")
        return names.get(first, first) + dot + rest

    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if (cli := path_of(call.func) or "").endswith("CLI"):
            given = dict(zip(ARGUMENTS, call.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            script = Script(file, cli, *(path_of(given.get(name)) for name in ARGUMENTS))
            _check(script, tree, call, given.get("trainer_defaults"))
            return script
    return None


def _check(script: Script, tree: ast.Module, call: ast.Call, defaults: ast.expr | None) -> None:
    if defaults is not None and "callbacks" in ast.unparse(defaults):
        raise InputError(
            f"{script.path} adds callbacks through trainer_defaults, and the saved config lacks "
            "them. Move them into the config, so that retrains have them too."
        )
    defines = any(
        str(p).startswith(f"{script.path.stem}.") for p in (script.cli, script.model, script.data)
    )
    at_top = (node for node in tree.body if isinstance(node, ast.Expr | ast.Assign))
    if defines and any(node.value is call for node in at_top):
        raise InputError(
            f"Importing the classes in {script.path} would start its training. Put its call of "
            'LightningCLI under `if __name__ == "__main__":`.'
        )

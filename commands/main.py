"""The `vestige` command. It imports nothing heavy until it knows the verb."""

import errno
import gc
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

from ..core.errors import InputError, RunError
from ..core.imports import no_code_from_runs
from .early import check_paths

VERBS = {
    "train": "Train a classifier",
    "adopt": "Take over a model that you trained yourself",
    "unlearn": "Remove people, records or classes from a model. A retrain writes a receipt",
    "verify": "Train a receipt's model again from the retained rows, and compare",
    "erase": "List or delete Vestige's own copies of those who were forgotten",
    "audit": "Test unlearned models against the original and against retraining",
    "study": "Run a grid of data, methods, requests and seeds, and rank the methods",
    "cache": "List or remove cached data, reference models and outputs",
}
USAGE = "\n".join(
    [
        "usage: vestige COMMAND [options]\n",
        *(f"  {verb:9}{summary}" for verb, summary in VERBS.items()),
        "\n`vestige COMMAND --help` lists a command's options.",
        "Exit codes: 0 done, 1 the run failed, 2 bad input, 3 `verify` or `audit --require` was",
        "not met, 143 terminated.",
    ]
)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows is cp1252, which lacks the Greek letters of help texts and reports.
        sys.stdout.reconfigure(errors="backslashreplace")
    verb, *args = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help"):
        print(USAGE)
        return 0
    if verb == "--version":
        from importlib.metadata import version

        print("vestige", version("vestige"))
        return 0
    # Users' own networks and datasets may sit in the current folder.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        if verb not in VERBS:
            raise InputError(f"There is no command {verb!r}. Choose from {', '.join(VERBS)}.")
        check_paths(verb, args)
        with no_code_from_runs():
            return _command(verb).run(args)
    except InputError as error:
        return _fail(error, 2)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGTERM:
            print("vestige: terminated. Repeat the command to resume.", file=sys.stderr)
        raise
    except KeyboardInterrupt:
        return _fail("Interrupted. Repeat the command to resume.", 1)
    except RunError as error:
        return _fail(error, 1)
    except (PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError) as error:
        return _fail(f"Cannot use {error.filename}: {error.strerror}. Check the path.", 2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        return _fail("The disk is full. Free some space and repeat the command to resume.", 1)


def _command(verb: str) -> ModuleType:
    """The libraries' objects live to the end, and collecting among them takes seconds."""
    load = partial(importlib.import_module, f".{verb}", __package__)
    if "torch" in sys.modules:
        return load()
    gc.disable()
    try:
        return load()
    finally:
        gc.freeze()
        gc.enable()


def _fail(message: object, code: int) -> int:
    print(f"vestige: error: {message}", file=sys.stderr)
    return code

"""Mistakes that can be seen before the seconds that torch takes to import."""

from itertools import pairwise
from pathlib import Path

from .. import configs
from ..core.errors import InputError

FILES = ("--data.path", "--data.test_path", "--data.validation_path")


def check_paths(verb: str, args: list[str]) -> None:
    words = [part for arg in args for part in (arg.split("=", 1) if arg[:2] == "--" else [arg])]
    given = dict(pairwise(words))
    first = words[:1] if verb in ("audit", "verify", "erase") else []
    for name in filter(None, [*first, given.get("--original")]):
        if not (name.startswith(("-", "[")) or name == "null" or Path(name).expanduser().exists()):
            raise InputError(
                f"{Path(name).expanduser().resolve()} does not exist. Give the --out folder of an "
                "earlier command."
            )
    for option in ("--config", "-c") & given.keys():
        configs.find(given[option], "studies/" * (verb == "study"))
    # Only Vestige's own readers are known to take these as paths.
    for option in FILES & given.keys() if given.get("--data", "").isalpha() else ():
        name = given[option]
        if name != "null" and not Path(name).expanduser().exists():
            raise InputError(f"{Path(name).expanduser().resolve()} does not exist. Check {option}.")

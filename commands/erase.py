"""`vestige erase`."""

from argparse import ArgumentParser
from pathlib import Path

from .main import VERBS


def run(args: list[str]) -> int:
    parser = ArgumentParser("vestige erase", description=VERBS["erase"] + ".")
    parser.add_argument("run", type=Path, help="The run of the model that you keep.")
    parser.add_argument("--yes", action="store_true", help="Delete what is listed.")
    options = parser.parse_args(args)

    from ..reporting.runs import print_erased
    from ..store.run import Run
    from ..workflows import erase

    print_erased(Run.open(options.run), erase(options.run, yes=options.yes), options.yes)
    return 0

"""`vestige study`."""

from argparse import SUPPRESS
from dataclasses import fields
from pathlib import Path

from jsonargparse import ActionYesNo
from lightning.pytorch.cli import LightningArgumentParser

from ..auditing.metrics import Diagnostics
from ..core.errors import RunError
from ..evaluation.grid import Grid
from ..reporting.terminal import print_study, say
from ..reporting.wording import counted
from ..workflows.study import plan, study
from .cli import Command


class Study(Command):
    config_folder = "studies/"

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        """A study has `seeds` instead."""
        parser.add_argument("--seed_everything", type=bool, default=False, help=SUPPRESS)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(Grid, instantiate=False)
        parser.add_class_arguments(Diagnostics, "diagnostics")
        parser.add_argument("--shard", default="0/1", help="Run part K/N of the grid, K from 0.")
        parser.add_argument(
            "--dry_run", action=ActionYesNo, nargs="?", help="Only count the models."
        )


def run(args: list[str]) -> int:
    cli = Study("study", args)
    options = cli.options
    grid = Grid(**{field.name: options[field.name] for field in fields(Grid)})
    shard = cli.shard()
    if options["dry_run"]:
        say(*(f"{count:6} {kind}" for kind, count in plan(grid).items()))
        return 0
    out = cli.need("out", "--out runs/study")
    summary = study(
        grid,
        out,
        shard=shard,
        diagnostics=Diagnostics(**options["diagnostics"]),
        trainer=options["trainer"],
    )
    print_study(summary)
    say(f"The report is {Path(out) / 'report.html'}.")
    if summary["failures"]:
        raise RunError(f"{counted(len(summary['failures']), 'run')} failed. The report says why.")
    return 0

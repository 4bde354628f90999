"""`vestige verify`."""

from lightning.pytorch.cli import LightningArgumentParser

from ..core.errors import InputError
from ..reporting.terminal import say
from ..workflows import verify
from .cli import Command
from .unlearn import add_data_argument

HEADLINES = {
    "match": "Verified. The files and the ledger are as the receipt has them.",
    "mismatch": "Not verified.",
    "unrepeatable": "Not verified, and not refuted. The files, the ledger and the rows are right.",
}


class Verify(Command):
    writes = False

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("run", nargs="?", help="The run folder that has the receipt.")
        add_data_argument(parser)


def run(args: list[str]) -> int:
    options = Verify("verify", args).options
    if not options["run"]:
        raise InputError("Name the run to verify, as in `vestige verify runs/clean`.")
    found = verify(options["run"], data=options["data"], trainer=options["trainer"])
    say(HEADLINES[found.result], *found.reasons)
    return 0 if found.result == "match" else 3

"""`vestige audit`."""

from lightning.pytorch.cli import LightningArgumentParser

from ..auditing.metrics import Diagnostics
from ..reporting.terminal import print_report, say
from ..workflows import audit
from .cli import Command
from .unlearn import add_audit_arguments


class Audit(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("runs", nargs="*", help="Unlearned runs that answer one request.")
        add_audit_arguments(parser)


def run(args: list[str]) -> int:
    cli = Audit("audit", args)
    options, out = cli.options, cli.need("out", "--out runs/report")
    report = audit(
        options["runs"] or [],
        out,
        diagnostics=Diagnostics(**options["diagnostics"]),
        **{name: options[name] for name in ("references", "trainer", "data")},
    )
    print_report(report)
    say(f"The report is in {out}.")
    return 0

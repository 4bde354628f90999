"""`vestige audit`."""

from pathlib import Path
from typing import Literal

from lightning.pytorch.cli import LightningArgumentParser

from ..auditing.metrics import Diagnostics
from ..core.errors import InputError
from ..datamodules import Request
from ..evaluation.case import Case, case_of_runs, case_of_weights
from ..evaluation.looks import MOST_REFERENCES, Count, looks
from ..evaluation.references import REFERENCES, references
from ..evaluation.report import Report
from ..recipes.trained import Trained
from ..reporting.terminal import print_report, say
from ..workflows import audit
from .cli import Command
from .unlearn import add_audit_arguments

PASSED_ON = (
    "references",
    "max_references",
    "margin",
    "ulira",
    "attest",
    "metric",
    "html",
    "trainer",
    "data",
)


class Audit(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("runs", nargs="*", help="Unlearned runs that answer one request.")
        parser.add_argument(
            "--weights",
            nargs="+",
            type=Path,
            help="Models that someone else unlearned. Needs --original and the request.",
        )
        parser.add_argument(
            "--require",
            type=Literal["consistent", "exact"] | None,
            help="Exit 3 unless every candidate has this verdict. `exact` counts as consistent.",
        )
        parser.add_argument(
            "--references",
            type=Count,
            default=REFERENCES,
            help="How many retrained models to compare with. auto adds them until every verdict "
            "is settled. 0 trains no extra model of any kind.",
        )
        parser.add_argument(
            "--max_references", type=int, default=MOST_REFERENCES, help="The budget of auto."
        )
        parser.add_argument(
            "--margin",
            type=float | None,
            help="For consistent, also require each AUC and accuracy to be shown within this of "
            "the retrains'.",
        )
        parser.add_argument(
            "--ulira",
            type=int,
            default=0,
            help="Also run U-LiRA, which trains and unlearns this many more models. Try 16.",
        )
        parser.add_argument(
            "--html", type=bool, default=True, help="Write report.html and figures."
        )
        parser.add_argument(
            "--shard",
            type=str | None,
            help="Only train part K/N of the references into the cache, K from 0.",
        )
        add_audit_arguments(parser)


def run(args: list[str]) -> int:
    cli = Audit("audit", args)
    options = cli.options
    out = None if options["shard"] else cli.need("out", "--out runs/report")
    models = options["runs"] or []
    if options["weights"]:
        if models:
            raise InputError("Give run folders or --weights, not both. A run has its weights.pt.")
        original = Trained.open(cli.need("original", "--original runs/original"), options["data"])
        models = case_of_weights(original, Request(**options["forget"]), options["weights"])
    elif options["original"] or cli.given.get("forget"):
        raise InputError("--original and --forget go with --weights. A run knows its own request.")
    if out is None:
        case = models if isinstance(models, Case) else case_of_runs(models, options["data"])
        count = looks(options["references"], options["max_references"])[-1][0]
        trained = references(case.recipe, case.data, count, options["trainer"], cli.shard())
        say(f"The cache has {len(trained)} of the {count} references from this shard.")
        return 0
    stored = audit(
        models,
        out,
        diagnostics=Diagnostics(**options["diagnostics"]),
        **{name: options[name] for name in PASSED_ON},
    )
    if not stored:
        return 0
    report = Report(**stored)
    print_report(report)
    say(f"The report is {Path(out) / ('report.html' if options['html'] else 'report.json')}.")
    unmet = (c.verdict not in (options["require"], "exact") for c in report.candidates)
    return 3 if options["require"] and any(unmet) else 0

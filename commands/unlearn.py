"""`vestige unlearn`."""

import json
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.cli import LightningArgumentParser

from ..auditing.metrics import Diagnostics
from ..callbacks import StopWhenForgotten
from ..core.errors import RunError
from ..core.settings import class_path, import_class, plain
from ..datamodules import Request
from ..evaluation.references import REFERENCES
from ..evaluation.report import Report
from ..lightning_modules import Retrain, Unlearner
from ..recipes.trained import Trained
from ..recipes.trainers import placement
from ..reporting.runs import print_unlearned
from ..reporting.terminal import print_report, say
from ..store.run import Run
from ..workflows import audit, unlearn
from .cli import SUPPLIED, Command
from .train import add_attest_argument, add_metric_argument


def add_audit_arguments(parser: LightningArgumentParser) -> None:
    parser.add_argument("--original", type=Path | None, help="The run of the model before.")
    parser.add_class_arguments(Request, "forget", skip={"named", "details"})
    parser.add_class_arguments(Diagnostics, "diagnostics")
    add_metric_argument(parser)
    add_attest_argument(parser)
    add_data_argument(parser)


def add_data_argument(parser: LightningArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=dict[str, Any] | None,
        help="Where the data is now, if it has moved: --data.path FILE or --data.root FOLDER.",
    )


class Unlearn(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(
            Unlearner,
            "model",
            skip=set(SUPPLIED),
            help="The method, such as SCRUB. By default Retrain.",
        )
        parser.add_argument(
            "--stop",
            type=bool | None,
            help="Stop at the retrain's level. By default, only methods with an unbounded loss do.",
        )
        parser.add_class_arguments(StopWhenForgotten, "stopping")
        parser.add_argument(
            "--curves",
            type=Literal["all", "membership", "accuracy"] | None,
            help="What to audit after every epoch: by default all, but for a retrain accuracy.",
        )
        self.add_tuning_arguments(parser, "the method's main options and the stopping epoch")
        parser.add_argument(
            "--references",
            type=int | None,
            help="How many retrained models to compare with: 6, except that a retrain needs none. "
            "0 trains no extra model of any kind.",
        )
        parser.add_argument(
            "--audit",
            type=bool,
            default=False,
            help="Then audit the run, into its folder `audit`.",
        )
        add_audit_arguments(parser)

    def presets(self, given: dict[str, Any]) -> list[str]:
        path = (given.get("model") or {}).get("class_path", class_path(Retrain))
        original = given.get("original")
        kind = "classes" if (given.get("forget") or {}).get("classes") else "records"
        recipe = Run.open(original).manifest.recipe.get("model", {}) if original else {}
        defaults = plain(import_class(path, Unlearner).defaults(kind, recipe))
        return ["--model", json.dumps({"class_path": path, "init_args": defaults})]


def _names_method(args: list[str]) -> bool:
    """On the command line, or in a config."""
    names = [arg.partition("=")[0] for arg in args]
    return bool({"--model", "--model.class_path", "--config", "-c"} & set(names))


def run(args: list[str]) -> int:
    # It goes first, so that `--model.epochs` has a class to go with.
    cli = Unlearn("unlearn", args if _names_method(args) else ["--model", "Retrain", *args])
    options = cli.options
    if options["stop"] is None and cli.given.get("stopping"):
        options["stop"] = True
    # A method may choose whatever was not asked for.
    asked = (cli.given.get("model") or {}).get("init_args") or {}
    model = {k: v for k, v in options["model"].get("init_args", {}).items() if k in asked}
    result = unlearn(
        model=options["model"] | {"init_args": model},
        forget=Request(**options["forget"]),
        out=cli.need("out", "--out runs/scrub"),
        original=Trained.open(cli.need("original", "--original runs/original"), options["data"]),
        diagnostics=Diagnostics(**options["diagnostics"]),
        **{
            name: options[name]
            for name in (
                "references",
                "stop",
                "stopping",
                "tune",
                "trials",
                "curves",
                "trainer",
                "metric",
                "attest",
                "seed",
            )
        },
    )
    manifest = result.manifest
    if manifest.status == "diverged":
        raise RunError(
            f"The run diverged. {manifest.stop_reason} The weights of epoch "
            f"{manifest.epoch} are in {result.path}. Lower --model.lr."
        )
    if result.finished:
        print_unlearned(result, options["audit"])
        if manifest.wrecked:
            raise RunError(f"Do not deploy the model in {result.path}: this run wrecked it.")
        used = manifest.method["init_args"]
        # A rate of 0, or no epochs, asks for no change.
        if not (manifest.changed or manifest.retrained) and 0 not in (
            used.get("lr"),
            used.get("epochs"),
        ):
            raise RunError("Nothing was forgotten. Try --tune, or another method.")
        if options["audit"] and placement(options["trainer"])[0] == 0:
            _audit(result, options)
    return 0


def _audit(result: Run, options: dict[str, Any]) -> None:
    """On one device: the other ranks end with their own part."""
    out, references = result.path / "audit", options["references"]
    alone = ("accelerator", "enable_progress_bar")
    stored = audit(
        [result.path],
        out,
        references=REFERENCES if references is None else references,
        diagnostics=Diagnostics(**options["diagnostics"]),
        trainer={name: value for name, value in options["trainer"].items() if name in alone},
        data=options["data"],
    )
    say("")
    print_report(Report(**stored))
    say(f"The report is {out / 'report.html'}.")

"""`vestige train`."""

from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser
from torch import nn

from ..core.errors import RunError
from ..core.settings import instantiate
from ..datamodules import DataModule, Request
from ..lightning_modules import Classifier
from ..networks.building import FROM_DATA
from ..recipes import Recipe
from ..reporting.runs import print_trained
from ..workflows import train
from .cli import SUPPLIED, Command

RECIPE = ("network", "recipe", "lightning", "trainer", "layers", "head", "pretrained", "freeze")


def add_attest_argument(parser: LightningArgumentParser) -> None:
    parser.add_argument(
        "--attest",
        type=str | None,
        help="How you know that the starting weights never saw this data. The report quotes it.",
    )


def add_metric_argument(parser: LightningArgumentParser) -> None:
    parser.add_argument(
        "--metric",
        type=str | None,
        help="Your measure of a model's quality, such as recall or auroc. By default both accuracy "
        "and balanced accuracy must hold.",
    )


def recipe_options(cli: Command) -> dict[str, Any]:
    """The arguments that `train` and `adopt` share."""
    options = {name: cli.options.get(name) for name in (*RECIPE, "attest", "metric", "seed")}
    own, data = options["recipe"] or options["lightning"], cli.options.get("data")
    return options | {
        "out": cli.need("out", "--out runs/original"),
        "data": data and instantiate(data, DataModule),
        "model": cli.given.get("model") if own else cli.options["model"],
        **({"lightning_script": cli.options["lightning_script"]} if own else {}),
    }


def add_recipe_arguments(parser: LightningArgumentParser) -> None:
    parser.add_subclass_arguments(DataModule, "data", help="The dataset, such as Table.")
    parser.add_subclass_arguments(
        nn.Module,
        "network",
        skip=set(FROM_DATA),
        fail_untyped=False,
        help="The architecture: MLP, SmallCNN, or any module by import path.",
    )
    parser.add_subclass_arguments(
        Recipe,
        "recipe",
        fail_untyped=False,
        help="Instead of --network: your own training code by import path, or TextClassifier.",
    )
    parser.add_argument(
        "--lightning", type=Path | None, help="Instead: the config.yaml that LightningCLI saved."
    )
    parser.add_argument(
        "--lightning_script", type=str | None, help="The file that calls it, if there are several."
    )
    add_metric_argument(parser)
    parser.add_class_arguments(Classifier, "model", skip=set(SUPPLIED))
    parser.add_argument(
        "--pretrained",
        type=str | None,
        help="The weights that training starts from: a file, or a name on the Hugging Face Hub.",
    )
    add_attest_argument(parser)
    parser.add_argument(
        "--freeze", type=list[str] | None, help="Layers that training leaves alone."
    )
    parser.add_argument(
        "--layers", type=list[str] | None, help="Layers for audits to tap, shallow to deep."
    )
    parser.add_argument("--head", type=str | None, help="The final linear layer.")


class Train(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_recipe_arguments(parser)
        parser.add_argument(
            "--target_gap",
            type=float | None,
            help="Stop once training accuracy is this far above held-out accuracy, such as 0.3.",
        )
        parser.add_argument(
            "--log_updates",
            type=Request | None,
            help="Log the steps that touch a request, for Amnesiac: --log_updates.fraction 0.001.",
        )
        self.add_tuning_arguments(parser, "dense width and depth, rate, batch size and epochs")


def run(args: list[str]) -> int:
    cli = Train("train", args)
    options = cli.options
    result = train(
        **recipe_options(cli),
        log_updates=Request(**options["log_updates"]) if options["log_updates"] else None,
        **{name: options[name] for name in ("target_gap", "tune", "trials")},
    )
    if result.manifest.status == "diverged":
        raise RunError(
            f"Training diverged after epoch {result.manifest.epoch}, whose weights are in "
            f"{result.path}. Lower --model.lr."
        )
    if result.finished:
        print_trained(result)
    return 0

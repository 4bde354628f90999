"""`vestige train`."""

from lightning.pytorch.cli import LightningArgumentParser
from torch import nn

from ..core.errors import RunError
from ..core.settings import instantiate
from ..datamodules import DataModule, Request
from ..lightning_modules import Classifier
from ..networks.building import FROM_DATA
from ..reporting.terminal import print_trained
from ..workflows import train
from .cli import SUPPLIED, Command

RECIPE = ("model", "trainer", "layers", "head", "pretrained", "freeze", "attest", "seed")


def add_attest_argument(parser: LightningArgumentParser) -> None:
    parser.add_argument(
        "--attest",
        type=str | None,
        help="How you know that the starting weights never saw this data. The report quotes it.",
    )


def add_recipe_arguments(parser: LightningArgumentParser) -> None:
    parser.add_subclass_arguments(DataModule, "data", help="The dataset, such as Table.")
    parser.add_subclass_arguments(
        nn.Module,
        "network",
        skip=set(FROM_DATA),
        fail_untyped=False,
        help="The architecture: MLP, SmallCNN, or any module by import path.",
    )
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
        instantiate(cli.need("data", "--config digits"), DataModule),
        options.get("network") or {"class_path": "vestige.networks.MLP"},
        cli.need("out", "--out runs/original"),
        log_updates=Request(**options["log_updates"]) if options["log_updates"] else None,
        **{name: options[name] for name in (*RECIPE, "target_gap", "tune", "trials")},
    )
    if result.manifest["status"] == "diverged":
        raise RunError(
            f"Training diverged after epoch {result.manifest['epoch']}, whose weights are in "
            f"{result.path}. Lower --model.lr."
        )
    if result.finished:
        print_trained(result)
    return 0

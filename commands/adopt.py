"""`vestige adopt`."""

from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from ..core.settings import instantiate
from ..datamodules import DataModule
from ..reporting.terminal import print_adopted
from ..workflows import adopt
from .cli import Command
from .train import RECIPE, add_recipe_arguments


class Adopt(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--weights",
            type=Path | None,
            help="A state dict, Lightning checkpoint or safetensors. FILE:KEY names a part.",
        )
        parser.add_argument(
            "--accuracy",
            type=float | None,
            help="The held-out accuracy that you measured, to check the preprocessing against.",
        )
        add_recipe_arguments(parser)


def run(args: list[str]) -> int:
    cli = Adopt("adopt", args)
    result = adopt(
        network=cli.need("network", "--network my_project.Net"),
        weights=cli.need("weights", "--weights model.pt"),
        out=cli.need("out", "--out runs/original"),
        data=instantiate(cli.need("data", "--data Table --data.path train.csv"), DataModule),
        **{name: cli.options[name] for name in (*RECIPE, "accuracy")},
    )
    print_adopted(result)
    return 0

"""`vestige adopt`."""

from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from ..reporting.runs import print_adopted
from ..workflows import adopt
from .cli import Command
from .train import add_recipe_arguments, recipe_options


class Adopt(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--weights",
            type=Path | None,
            help="The model's file or folder, or its name on the Hub. FILE:KEY names a part.",
        )
        parser.add_argument(
            "--accuracy",
            type=float | None,
            help="The held-out accuracy that you measured, to check the preprocessing against.",
        )
        add_recipe_arguments(parser)


def run(args: list[str]) -> int:
    cli = Adopt("adopt", args)
    weights, accuracy = cli.need("weights", "--weights model.pt"), cli.options["accuracy"]
    result = adopt(weights=weights, accuracy=accuracy, **recipe_options(cli))
    print_adopted(result)
    return 0

"""The LightningCLI that every verb builds on."""

import logging
import re
from argparse import ArgumentError
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ActionYesNo, Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from .. import configs, datamodules, lightning_modules, networks, recipes
from ..core.errors import InputError
from ..networks.building import FROM_DATA
from ..recipes.trainers import DEFAULTS, refuse_spare_task
from .main import VERBS

# Constructor arguments that hold objects, which the workflows supply.
SUPPLIED = {"network", "seed", "fresh", "head", "metric", "outline"}
UNDUMPED = "Unable to serialize instance"
# The parser lists every type that it tried, most of which no user meant.
NOISE = re.compile(
    r"(- )?Does not validate against any of the Union subtypes|Subtypes: .*|Errors:"
    r"|- Expected a (<class 'NoneType'>|path but .*)|Given value type: .*|Given value: NestedArg.*"
)
UNKNOWN = re.compile(r'Parser key "(\w+)":.* Expected a dot import path string: (\w+)')
SHIPPED = {"data": datamodules, "model": lightning_modules, "network": networks, "recipe": recipes}


class Command(LightningCLI):
    """Parses, and leaves the building to the workflows. `options` holds the plain result."""

    config_folder = ""
    writes = True

    def __init__(self, verb: str, args: list[str]) -> None:
        self.args = _expand(args, self.config_folder)
        logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
        super().__init__(
            run=False,
            seed_everything_default=0,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={
                "prog": f"vestige {verb}",
                "description": VERBS[verb] + ".",
                "exit_on_error": False,
                "dump_header": None,
            },
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        if self.writes:
            parser.add_argument("--out", type=Path | None, help="The folder to write.")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{name}": value for name, value in DEFAULTS.items()})

    def add_tuning_arguments(self, parser: LightningArgumentParser, searched: str) -> None:
        parser.add_argument("--tune", action=ActionYesNo, nargs="?", help=f"Search {searched}.")
        parser.add_argument(
            "--trials", type=int, default=20, help="How many settings --tune tries."
        )

    def presets(self, given: dict[str, Any]) -> list[str]:
        """Arguments that follow from the given ones, and that those may override."""
        return []

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            silent = [arg for arg in self.args if not arg.startswith("--print_config")]
            self.given = self._plain(parser.parse_args(silent, defaults=False))
            self.config = parser.parse_args([*self.presets(self.given), *self.args])
        except ArgumentError as error:
            raise InputError(f"{_cause(error)} (see `{parser.prog} --help`)") from error

    def instantiate_classes(self) -> None:
        self.options = self._plain(self.config)
        self.options["seed"] = int(self.config.get("seed_everything", 0))
        # Only what was given, so that a run outlives changes to Lightning's defaults.
        given = self.given.get("trainer") or {}
        trainer = {k: v for k, v in self.options["trainer"].items() if k in given}
        self.options["trainer"] = trainer
        refuse_spare_task(trainer)
        if trainer.get("max_steps", -1) != -1 and (model := self.options.get("model")):
            # The default number of epochs must not cut those steps short.
            asked = self.given.get("model") or {}
            if "epochs" not in asked.get("init_args", asked):
                model.get("init_args", model).pop("epochs", None)

    def need(self, name: str, example: str) -> Any:
        if not self.options.get(name):
            raise InputError(f"--{name} is missing. Add, for example, {example}.")
        return self.options[name]

    def shard(self) -> tuple[int, int]:
        found = re.fullmatch(r"(\d+)/(\d+)", self.options["shard"])
        if not found or int(found[1]) >= int(found[2]):
            raise InputError(
                f"--shard takes K/N with K from 0 to N - 1, not {self.options['shard']}."
            )
        return int(found[1]), int(found[2])

    def _plain(self, config: Namespace) -> dict[str, Any]:
        # By position, since jsonargparse renamed `skip_none` to `skip_unset`.
        dumped = self.parser.dump(config, "yaml", False, skip_validation=True)
        return _without_objects(yaml.safe_load(dumped))


def _cause(error: ArgumentError) -> str:
    cause = " ".join(NOISE.sub("", str(error)).split())
    if not ((found := UNKNOWN.match(cause)) and found[1] in SHIPPED):
        return cause[:600]
    close = get_close_matches(found[2], SHIPPED[found[1]].__all__, 1)
    advice = f"Did you mean {close[0]}?" if close else "Name a class of your own as module.Name."
    return f"There is no --{found[1]} {found[2]}. {advice}"


def _without_objects(value: Any) -> Any:
    """A default that is an object, such as a callback's device, dumps as an apology. Drop it."""
    if isinstance(value, dict):
        kept = (k for k, v in value.items() if not (isinstance(v, str) and v.startswith(UNDUMPED)))
        return {name: _without_objects(value[name]) for name in kept}
    return list(map(_without_objects, value)) if isinstance(value, list) else value


def _expand(args: list[str], config_folder: str) -> list[str]:
    """Replace the names of shipped configs and networks by their full forms."""
    joined = ("--config=", "--network=", "--network.help=")
    args = [
        part for arg in args for part in (arg.split("=", 1) if arg.startswith(joined) else [arg])
    ]
    # The parser leaves these two to the data, but a user may still state them.
    sizes = re.compile(rf"^--network\.(?:init_args\.)?(?=({'|'.join(FROM_DATA)})(=|$))")
    args = [sizes.sub("--network.dict_kwargs.", arg) for arg in args]
    for at, (option, value) in enumerate(list(pairwise(args)), 1):
        if option in ("--config", "-c"):
            args[at] = str(configs.find(value, config_folder))
        elif option in ("--network", "--network.help") and value in networks.__all__:
            args[at] = f"{networks.__name__}.{value}"
    return args

"""A LightningCLI project, built from the `config.yaml` that it saved."""

import logging
import re
import sys
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError
from lightning.pytorch import LightningDataModule, seed_everything
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.utilities.seed import isolate_rng

from ...core.errors import InputError
from ...core.imports import import_path, run_around
from ...core.settings import import_class
from .lightning_script import find_script

# Options of the `fit` command itself.
NOT_OF_CLASSES = ("ckpt_path", "weights_only", "config")
# Retrains run on one device, and write nothing where the user's own runs are.
OVERRIDES = {
    "devices": 1,
    "num_nodes": 1,
    "strategy": "auto",
    "sync_batchnorm": False,
    "logger": False,
    "profiler": None,
    "enable_model_summary": False,
}


class Project:
    """`script` is the file that calls LightningCLI, relative to the current folder."""

    def __init__(self, config: Path, script: str | None) -> None:
        if not config.is_file():
            raise InputError(
                f"{config} is not a file. Give the config.yaml that LightningCLI saved."
            )
        if run := run_around(config.parent):
            raise InputError(f"{config} lies in the run folder {run}, which supplies no code.")
        self.path, self.script = config, find_script(script)
        text = config.read_text("utf-8", "surrogateescape")
        if self.script:
            text = text.replace("__main__.", f"{self.script.path.stem}.")
            # As Python does for a script that it runs.
            if str(self.script.path.parent) not in sys.path:
                sys.path.append(str(self.script.path.parent))
        try:
            saved = yaml.safe_load(text)
            saved = saved.get("fit", saved)
            self.config = {k: v for k, v in saved.items() if k not in NOT_OF_CLASSES}
            self.config["trainer"] = trainer = dict(saved["trainer"])
        except yaml.YAMLError as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{config} is not YAML in UTF-8: {cause}") from error
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{config} is not a config that LightningCLI saved.") from error
        # One device must take the batch of them all.
        devices = str(trainer.get("devices"))
        count = int(devices) if devices.isdecimal() else len(re.findall(r"\d+", devices))
        batches = max(count, 1)
        for name in ("accumulate_grad_batches", "num_nodes"):
            batches *= int(trainer.get(name) or 1)
        trainer |= OVERRIDES | {"accumulate_grad_batches": batches, "accelerator": "auto"}

    def build(self, seed: int | None) -> LightningCLI:
        """A CLI with a new `model`, `datamodule` and `trainer`. It seeds the global generators."""
        cli = self._cli
        if seed is not None:
            seed_everything(seed, workers=True, verbose=False)
        with warnings.catch_warnings(action="ignore"):
            cli.instantiate_classes()
        return cli

    def prepared_data(self, fallback_seed: int = 0) -> LightningDataModule:
        """Set up after the same random draws as in the user's run, so that it splits as it did."""
        seed, _ = self.config.get("seed_everything"), self._cli
        with isolate_rng(include_cuda=False):
            cli = self.build(fallback_seed if isinstance(seed, bool | None) else seed)
            if cli.datamodule is None:
                raise InputError(
                    f"{self.path} has no `data`. Move the dataloaders to a LightningDataModule, or "
                    "write a --recipe."
                )
            cli.datamodule.trainer = cli.trainer
            cli.datamodule.prepare_data()
            cli.datamodule.setup("fit")
        return cli.datamodule

    @cached_property
    def datamodule(self) -> LightningDataModule:
        return self.prepared_data()

    @cached_property
    def _cli(self) -> LightningCLI:
        script, classes = self.script, {}
        for key, argument in (("model", "model_class"), ("data", "datamodule_class")):
            section, path = self.config.get(key), getattr(script, key, None)
            if isinstance(section, dict) and "class_path" in section:
                continue
            if path:
                classes[argument] = import_path(path)
            elif key == "model" or section:
                raise InputError(
                    f"{self.path} does not name the class of its {key}, and no script under "
                    f"{Path.cwd()} gives one to LightningCLI. Run from the project's folder."
                )
        cls = import_class(script.cli, LightningCLI) if script else LightningCLI
        for library in ("pytorch", "fabric"):
            logging.getLogger(f"lightning.{library}").setLevel(logging.WARNING)
        options: dict[str, Any] = {"run": False, "save_config_callback": None, **classes}
        try:
            with isolate_rng(include_cuda=False), warnings.catch_warnings(action="ignore"):
                return cls(args=self.config, parser_kwargs={"exit_on_error": False}, **options)
        except (ArgumentError, TypeError, ValueError) as error:
            cause = " ".join(str(error).split())[:500]
            raise InputError(f"{self.path} does not fit the project's code: {cause}") from error

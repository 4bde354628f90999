"""The rows of a LightningCLI project."""

import inspect
from functools import cached_property
from pathlib import Path

from lightning.pytorch import LightningDataModule

from ...core.errors import InputError
from ...networks.running import arguments_of, network_in
from ..readers.lightning_config import Project
from ..readers.torch_items import content_of, without_augmentation
from ..records import Records
from .loaders import LoaderData, watches_validation


class LightningData(LoaderData):
    """What `--lightning` reads.

    Args:
        config: The `config.yaml` that LightningCLI saved.
        script: The file that calls LightningCLI. By default the one under the current folder.
    """

    config: Path
    script: str | None = None

    @cached_property
    def project(self) -> Project:
        return Project(self.config, self.script)

    @property
    def source_module(self) -> LightningDataModule:
        return self.project.datamodule

    @cached_property
    def arguments(self) -> dict[str, bool] | None:
        return arguments_of(type(network_in(self.project.build(None).model)).forward)

    def chooses_by_validation(self) -> bool:
        cli = self.project.build(None)
        code = f"{self.project.config}{inspect.getsource(type(cli.model))}"
        return "ReduceLROnPlateau" in code or watches_validation(cli.trainer)

    def read(self, folder: Path) -> Records:
        self._check_split()
        return super().read(folder)

    def _check_split(self) -> None:
        if not isinstance(self.project.config.get("seed_everything"), bool | None):
            return
        first, plain = self.parts[0], self.parts[-1].loader.dataset
        again = without_augmentation(
            self.project.prepared_data(1).train_dataloader().dataset, plain
        )
        rows = range(min(len(again), 32))
        if any(content_of(first.items[k]) != content_of(again[k]) for k in rows):
            raise InputError(
                "The datamodule splits its rows at random, and the config has no seed, so which "
                "rows the model trained on is lost. Fix the split, and train again."
            )

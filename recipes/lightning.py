"""A LightningCLI project as it is: its module, datamodule, Trainer and callbacks."""

import copy
import hashlib
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    RandomSampler,
    SequentialSampler,
    Subset,
    WeightedRandomSampler,
)

from ..core.errors import InputError
from ..core.settings import Settings
from ..core.task import Task, part_with_scores
from ..datamodules import LightningData
from ..datamodules.datasets.loaders import Source
from ..datamodules.readers.lightning_config import Project
from ..datamodules.records import VALIDATION
from ..datamodules.subset import RowSubset
from ..networks.running import call, device_of, evaluating, network_in
from ..store.code import modules_of
from ..store.weights import file_and_key, misfits, read_checkpoint, weights_for
from .recipe import Recipe
from .stock import alone, fit_plainly

EVALUATION_BATCH = 256
# Hyperparameters that do not change what is learned.
OF_THE_MACHINE = ("num_workers", "pin_memory", "persistent_workers")


class LightningProject(Settings, Recipe):
    """What `--lightning` stands for.

    Args:
        config: The `config.yaml` that LightningCLI saved.
        script: The file that calls LightningCLI, relative to the current folder.
        sha256: Of the config, which must not change.
        last: Deliver the last epoch, even if a ModelCheckpoint picks the best.
    """

    config: Path
    script: str | None = None
    sha256: str | None = None
    last: bool = False

    suffix = ".ckpt"
    weights_only = True
    reads_data = True

    def check(self) -> None:
        found = hashlib.sha256(self.project.path.read_bytes()).hexdigest()
        if self.sha256 not in (None, found):
            raise InputError(f"{self.config} has changed since the run. Restore it.")
        self.sha256 = found

    @cached_property
    def project(self) -> Project:
        return Project(self.config, self.script)

    @cached_property
    def modules(self) -> list[str]:
        cli = self.project.build(None)
        parts = [cli, *cli.model.modules(), cli.datamodule, *cli.trainer.callbacks]  # type: ignore[attr-defined]
        return sorted(modules_of(parts))

    @cached_property
    def epochs(self) -> int | None:
        """Unknown where something else may end the training."""
        trainer = self.project.build(None).trainer
        return (
            None if trainer.early_stopping_callback or trainer.max_steps > 0 else trainer.max_epochs
        )

    @cached_property
    def batch_size(self) -> int | None:
        return getattr(self.project.build(None).datamodule, "hparams", {}).get("batch_size")

    def untrained(self, rows: Any, seed: int) -> LightningModule:
        module = self.project.build(seed).model
        module.configure_model()
        return module

    def fit(self, rows: RowSubset, seed: int) -> LightningModule:
        data, cli = rows.data, self.project.build(seed)
        assert isinstance(data, LightningData)
        module = cli.model
        with tempfile.TemporaryDirectory() as folder:
            callbacks = [c for c in cli.trainer.callbacks if not isinstance(c, ProgressBar)]  # type: ignore[attr-defined]
            savers = [c for c in callbacks if isinstance(c, ModelCheckpoint)]
            for saver in savers:
                saver.dirpath = folder
            options = {"logger": TensorBoardLogger(folder), "default_root_dir": folder}
            options |= {"callbacks": callbacks, "enable_progress_bar": False}
            settings = vars(cli.config_init["trainer"]) | options
            fit_plainly(alone(settings), module, _restricted(data, rows.rows))
            best = next((s.best_model_path for s in savers if s.monitor), "")
            if best and not self.last:
                module.load_state_dict(weights_for(module, Path(f"{best}:state_dict")))
        module.trainer = None
        module.zero_grad()
        return module

    def logits(self, model: LightningModule, rows: RowSubset) -> torch.Tensor:
        network, found = network_in(model), []
        with evaluating(network):
            for some in np.array_split(rows.rows, -(-len(rows) // EVALUATION_BATCH)):
                output = call(network, rows.data.inputs(some, device_of(network)))
                found.append(Task(part_with_scores(output, len(rows.classes))).scores(output))
        return torch.cat(found)

    def expose(self, model: LightningModule, rows: RowSubset) -> tuple[nn.Module, Any]:
        return network_in(model), rows.inputs()

    def save(self, model: LightningModule, path: Path) -> None:
        trainer = alone({"accelerator": "cpu", "logger": False})
        trainer.strategy.connect(model)
        trainer.save_checkpoint(path, weights_only=True)

    def load(self, path: Path) -> LightningModule:
        module = self.untrained(None, 0)
        state = weights_for(module, path)
        if problems := misfits(state, module.state_dict()):
            found = " ".join(problems).replace(" Check --network and its arguments.", "")
            raise InputError(f"{path} does not fit the model of {self.config}. {found}")
        module.load_state_dict(state)
        return module

    def disagreements(self, path: Path) -> list[str]:
        saved, cli = read_checkpoint(file_and_key(path)[0]), self.project.build(None)
        pairs = (("hyper_parameters", cli.model), ("datamodule_hyper_parameters", cli.datamodule))
        found = [
            f"{name} is {value} there and {part.hparams[name]} here"
            for key, part in pairs
            if isinstance(saved.get(key), dict)
            for name, value in saved[key].items()
            if isinstance(value, int | float) and name not in OF_THE_MACHINE
            if isinstance(part.hparams.get(name), int | float) and part.hparams[name] != value
        ]
        if not found:
            return []
        return [
            f"{path} was trained with another config than {self.config}: {'; '.join(found)}. Give "
            "the one that was saved with it, or correct these values in a copy."
        ]


def _restricted(data: LightningData, rows: np.ndarray) -> LightningDataModule:
    """The user's datamodule, already set up, with loaders that hold only the run's own rows."""
    sources = {source.name: source for source in data.parts}
    methods: dict[str, Any] = dict.fromkeys(
        ("prepare_data", "setup", "teardown"), lambda *_, **__: None
    )
    training = _loader(data, sources["train"], rows)
    methods["train_dataloader"] = lambda _: training
    if source := sources.get("validation"):
        own = data.rows.validation if source.part == VALIDATION else data.rows.test
        validation = _loader(data, source, own)
        methods["val_dataloader"] = lambda _: validation
    module = copy.copy(data.project.datamodule)
    module.__class__ = type(type(module).__name__, (type(module),), methods)
    return module


def _loader(data: LightningData, source: Source, rows: np.ndarray) -> DataLoader:
    loader, count, positions = source.loader, len(source.items), rows - source.start
    inside = (positions >= 0) & (positions < count)
    dataset = Subset(loader.dataset, positions.tolist())
    if not inside.all():
        # The datamodule splits its rows anew whenever they change, but each keeps its part.
        parts = [s.loader.dataset if source.name == "train" else s.items for s in data.parts]
        dataset = Subset(ConcatDataset(parts), rows.tolist())
    sampler: Any = loader.sampler
    if type(sampler) is WeightedRandomSampler:
        given, labels = sampler.weights.numpy(), data.records.y[source.start :][:count]
        usual = np.bincount(labels, given, data.num_classes) / np.maximum(
            np.bincount(labels, minlength=data.num_classes), 1
        )
        weights = np.where(inside, given.take(positions, mode="clip"), usual[data.records.y[rows]])
        draws = max(1, round(sampler.num_samples * len(rows) / count))
        order = {"sampler": WeightedRandomSampler(weights.tolist(), draws, sampler.replacement)}
    elif type(sampler) in (RandomSampler, SequentialSampler) and loader.batch_size:
        order = {"shuffle": type(sampler) is RandomSampler}  # type: ignore[dict-item]
    else:
        raise InputError(
            f"The {source.name} loader has a sampler of its own, which Vestige cannot make leave "
            "rows out. Write a --recipe around the project."
        )
    same = ("batch_size", "num_workers", "collate_fn", "pin_memory", "drop_last", "worker_init_fn")
    options: dict[str, Any] = {name: getattr(loader, name) for name in same} | order
    return DataLoader(dataset, **options)

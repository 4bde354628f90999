"""Run a finished run's method again, on other models."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import nn

from ..core.errors import InputError, RunError
from ..core.settings import Spec, import_class
from ..datamodules import DataModule
from ..lightning_modules import Unlearner
from ..lightning_modules.strength import is_blind
from ..recipes import Training
from ..recipes.options import learning_options
from ..recipes.trainers import fit, placed, side_trainer
from ..store.hashing import derive_seed
from ..store.manifest import Manifest


@dataclass(frozen=True)
class Replay:
    """`method` ends at the epoch that the run delivered, and `trainer` has the run's options."""

    recipe: Training
    method: Spec
    trainer: dict[str, Any]

    @classmethod
    def of(cls, recipe: Training, manifest: Manifest, trainer: dict[str, Any]) -> "Replay":
        method, given = manifest.method, manifest.method["init_args"]
        if "stop_after" in given and not given.get("rewind"):
            method = method | {"init_args": given | {"stop_after": manifest.epoch}}
        return cls(recipe, method, learning_options(manifest.trainer) | placed(trainer))

    @property
    def is_blind(self) -> bool:
        # An audit does not need the code of someone else's method.
        with suppress(InputError):
            return is_blind(import_class(self.method["class_path"], Unlearner))
        return False

    def apply(self, network: nn.Module, request: DataModule, seed: int, title: str) -> nn.Module:
        module, request = self.recipe.unlearner(self.method, network, request, seed)
        fit(side_trainer(self.trainer, title), module, request)
        if module.diverged:
            raise RunError(f"The method diverged on {title}.")
        return module.network.eval()

    def on_reference(
        self, references: Sequence[nn.Module], request: DataModule, at: int
    ) -> nn.Module:
        seed = derive_seed(self.recipe.seed, "replay", at)
        return self.apply(references[at], request, seed, f"reference {at + 1}")

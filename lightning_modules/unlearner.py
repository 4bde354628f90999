"""The bases of the unlearning methods."""

import copy
from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..datamodules import DataModule
from ..store.errors import InputError, listing
from .classifier import Classifier
from .learner import Learner


class Unlearner(Learner):
    """Removes the request of its datamodule from a trained `network`, in place.

    Args:
        fresh: Builds the untrained network, for methods that need one. By default a copy of
            `network` has its layers reset.
    """

    fresh: Callable[[], nn.Module] | None = field(default=None, compare=False)

    kinds: ClassVar[tuple[str, ...]] = ("classes", "records")
    # Defaults that depend on the kind of request.
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    # An unbounded objective needs `StopWhenForgotten`, which commands then add.
    unbounded: ClassVar[bool] = False

    @classmethod
    def defaults(cls, kind: str, recipe: dict[str, Any]) -> dict[str, Any]:
        """Options for this kind of request, given the recipe that trained the model."""
        return cls.presets.get(kind, {})

    def accept(self, data: DataModule) -> None:
        """Refuse a request that this method cannot serve, before any training."""
        name = type(self).__name__
        if not isinstance(data, DataModule) or len(data.rows.forget) == 0:
            raise InputError(
                f"{name} needs a request: fit it with datamodule=data.forgetting(...)."
            )
        if data.rows.kind not in self.kinds:
            raise InputError(
                f"{name} forgets {self.kinds[0]} only, and this request is for {data.rows.kind}. "
                "Choose another method."
            )

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.accept(self.data)
            for name, value in self.defaults(self.data.rows.kind, {}).items():
                if not self.was_given(name):
                    setattr(self, name, value)
            # In a tuple it is no submodule: never trained, switched to train mode or saved.
            self._original = (copy.deepcopy(self.network).eval().requires_grad_(False),)
        super().setup(stage)

    def on_fit_start(self) -> None:
        self.teacher.to(self.device)

    @property
    def teacher(self) -> nn.Module:
        """The network as it was before unlearning, frozen and in eval mode."""
        return self._original[0]

    def teach(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return self.divided(self.teacher, x)

    def untrained(self) -> nn.Module:
        """A newly initialised network, the same on every rank and after resuming."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.stream("fresh"))
            network = self.fresh() if self.fresh else _reset(self.teacher)
        return network.to(self.device)


class GradientUnlearner(Unlearner, Classifier):
    """A method that descends a loss. Override `passes` and `loss`.

    Args:
        freeze_batch_norm: Keep BatchNorm in eval mode. In train mode, batches of forgotten rows
            overwrite its running statistics even at a learning rate of 0.
    """

    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    freeze_batch_norm: bool = False

    def set_modes(self) -> None:
        super().set_modes()
        for module in self.modules():
            if self.freeze_batch_norm and isinstance(module, _BatchNorm):
                module.eval()


def _reset(trained: nn.Module) -> nn.Module:
    network = copy.deepcopy(trained).cpu()
    for parameter in network.parameters():
        parameter.fill_(torch.nan)
    # Children first, as in construction, so that a parent's own scheme wins.
    for module in reversed(list(network.modules())):
        reset = getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None))
        if reset is not None:
            reset()
    if stale := [name for name, value in network.named_parameters() if value.isnan().any()]:
        raise InputError(
            f"No layer resets {listing(stale)}. Pass fresh=, a function that builds the network."
        )
    return network

"""References and a verdict for your own script, without run folders."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from ..datamodules import DataModule
from ..lightning_modules import Classifier
from ..networks.taps import device_of
from ..store.errors import RunError
from ..store.hashing import derive_seed
from .examination import Examination
from .trainers import fit, side_trainer


def retrain_references(
    fresh: Callable[[], nn.Module],
    data: DataModule,
    count: int = 6,
    trainer: dict[str, Any] | None = None,
    **recipe: Any,
) -> list[nn.Module]:
    """Train new networks on the retain set of `data`. `recipe` holds options of `Classifier`."""
    modules = []
    for number in range(count):
        seed = derive_seed("reference", number)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            modules.append(Classifier(fresh(), seed=seed, **recipe))
            fit(side_trainer(trainer or {}, f"Reference {number + 1}/{count}"), modules[-1], data)
    if any(module.diverged for module in modules):
        raise RunError("A reference diverged, so the training recipe is unstable. Lower its rate.")
    return [module.network.eval() for module in modules]


def judge(
    network: nn.Module,
    data: DataModule,
    original: nn.Module,
    references: Sequence[nn.Module] = (),
    **options: Any,
) -> dict[str, Any]:
    """A candidate's entry as in `report.json`: `verdict`, `reasons`, `tests` and `metrics`."""
    exam = Examination(data, original, references, device=device_of(network), **options)
    outputs = exam.observe(network)
    return exam.judge(outputs) | exam.describe(outputs)

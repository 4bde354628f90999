"""The built-in training of models that are no run of their own. Small ones share a stack."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from torch import nn

from ..core.errors import RunError
from ..lightning_modules import Classifier
from ..lightning_modules.stacked import StackedClassifier
from ..networks.stacking import Stack, can_stack
from .options import learning_options
from .trainers import device_for, fit, side_trainer
from .training import Job, Result

if TYPE_CHECKING:
    from .built_in import BuiltInTraining

# Past this many weights, arithmetic is the whole cost of a step, and a stack gains nothing.
STACKED_WEIGHTS = {"cpu": 10**6, "cuda": 2 * 10**7}
MOST_MEMBERS = 16


def groups(
    recipe: "BuiltInTraining", jobs: Sequence[Job], options: dict[str, Any]
) -> list[list[Job]]:
    alike = defaultdict(list)
    for job in jobs:
        fitted = job.data.preprocessing
        alike[len(job.data.rows.retain), fitted and fitted.fingerprint].append(job)
    found = list(alike.values())
    trial = found[0][:2] if found else []
    if not (trial and _stacks(recipe, trial, _networks(recipe, trial), options)):
        return [[job] for job in jobs]
    return [g[at : at + MOST_MEMBERS] for g in found for at in range(0, len(g), MOST_MEMBERS)]


def train(
    recipe: "BuiltInTraining", jobs: Sequence[Job], options: dict[str, Any], title: str
) -> Iterator[Result]:
    networks = _networks(recipe, jobs)
    stacked = Stack(networks) if _stacks(recipe, jobs, networks, options) else None
    if stacked is None and len(jobs) > 1:
        for job in jobs:
            yield from train(recipe, [job], options, title)
        return
    if stacked is None:
        module = Classifier(networks[0], seed=jobs[0].seed, **recipe.model)
    else:
        members = [(job.data.rows.retain, job.seed) for job in jobs]
        module = StackedClassifier(stacked, jobs=members, seed=0, **recipe.model)
    trainer = side_trainer(learning_options(recipe.trainer) | options, title)
    fit(trainer, module, copy.copy(jobs[0].data))
    if module.diverged:
        raise RunError(f"{title} diverged, so the training recipe is unstable. Lower its rate.")
    for k, (job, network) in enumerate(zip(jobs, networks, strict=True)):
        if stacked is not None:
            network.load_state_dict(stacked.member_state(k))
        yield Result(job, network, module.resume_state["seconds"] / len(jobs), len(jobs) > 1)


def _networks(recipe: "BuiltInTraining", jobs: Sequence[Job]) -> list[nn.Module]:
    return [recipe.new_network(job.data, job.seed) for job in jobs]


def _stacks(
    recipe: "BuiltInTraining",
    jobs: Sequence[Job],
    networks: list[nn.Module],
    options: dict[str, Any],
) -> bool:
    data = jobs[0].data
    weights = sum(weight.numel() for weight in networks[0].parameters() if weight.requires_grad)
    # Clipping, for one, would couple the members.
    plain = not (recipe.trainer or recipe.model.get("clip_norm") or data.augments)
    small = weights <= STACKED_WEIGHTS.get(device_for(options).type, 0)
    if not (plain and small and len(data.rows.retain) >= 4):
        return False
    return can_stack(networks[:2], data.inputs(data.rows.retain[:4]))

"""Everything that can be wrong with an adopted model, found before anything is trained."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix
from torch import nn

from ..auditing.statistics import skill
from ..core.errors import InputError, listing
from ..datamodules import DataModule
from ..datamodules.records import TEST, TRAIN
from ..datamodules.sampling import sample
from ..networks.frozen import frozen_layers, keep_frozen
from ..networks.notes import note
from ..recipes.model import RecipeModel
from .observe import logits_of

CHECKED_ROWS = 2000
ACCURACY_TOLERANCE = 0.01
# Below this skill, a model hardly knows its own training rows.
CLUELESS = 0.15


class Problems(list[str]):
    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.append(str(error))

    def raise_any(self) -> None:
        if len(self) == 1:
            raise InputError(self[0])
        if self:
            lines = "".join(f"\n  {k}. {problem}" for k, problem in enumerate(self, 1))
            raise InputError(f"{len(self)} problems stand in the way:{lines}")


def accuracy_on(network: nn.Module, data: DataModule, rows: np.ndarray) -> float:
    return float((logits_of(network, data, rows).argmax(1) == data.records.y[rows]).mean())


def held_out(data: DataModule) -> list[str]:
    """A split made now would hold out rows that the model has already seen."""
    rows = data.rows
    if data.held_out_option is None:
        return []
    if not (data.records.parts == TEST).any():
        return [
            "There are no held-out rows. An audit needs rows that the model never trained on, "
            f"and cannot split them off afterwards. Give them with {data.held_out_option}."
        ]
    if len(rows.train) < (data.records.parts == TRAIN).sum():
        return ["The split options leave out rows that the model trained on. Remove them."]
    if len(rows.unseen) < len(rows.test) / 10:
        return ["Nearly all the held-out rows are copies of training rows. Give unseen ones."]
    return []


def starts_untrained(fresh: nn.Module, state: dict[str, torch.Tensor]) -> list[str]:
    """References that began from the trained weights would pass anything."""
    moving = [(p, state[name]) for name, p in fresh.named_parameters() if p.requires_grad]
    same = sum(p.numel() for p, trained in moving if torch.equal(p, trained.to(p)))
    if same <= sum(p.numel() for p, _ in moving) / 2:
        return []
    return [
        "A new network already holds most of the trained weights. --pretrained, or the network's "
        "constructor, must give the weights from before your data was seen. If those layers were "
        "frozen in training, list them in --freeze."
    ]


def stayed_frozen(fresh: nn.Module, other: nn.Module, state: dict[str, torch.Tensor]) -> list[str]:
    """`other` is new too, from another seed. Half precision may have rounded the saved weights."""
    trained = [
        name
        for name, weight in fresh.named_parameters()
        if not weight.requires_grad and torch.equal(weight, other.get_parameter(name))
        if not torch.allclose(weight, state[name].to(weight), rtol=0.01, atol=1e-6)
    ]
    if not trained:
        return []
    return [
        f"The weights {listing(trained, 3)} are frozen, but differ from those that training starts "
        "from. Freeze only layers that were never trained, and check --pretrained."
    ]


def kept_statistics(fresh: nn.Module, state: dict[str, torch.Tensor]) -> bool:
    """Whether training left the frozen layers' statistics as a new network has them."""
    return frozen_layers(keep_frozen(copy.copy(fresh), state)) == frozen_layers(fresh)


def as_trained(network: nn.Module, data: DataModule) -> tuple[DataModule, list[str]]:
    """The data as the model's training read it, and the questions that the model cannot settle."""
    problems = []
    for question in data.open_questions():
        rows = question.rows[:CHECKED_ROWS]
        readings = [replace(data, **{question.option: answer}) for answer in question.answers]
        hits = [logits_of(network, r, rows).argmax(1) == r.records.y[rows] for r in readings]
        # Confidence would not do: brighter inputs make many networks surer.
        winners = [
            reading
            for reading, own in zip(readings, hits, strict=True)
            if all(_better(own, other) for other in hits if other is not own)
        ]
        if winners:
            data = winners[0]
        else:
            names = listing(data.records.ids[question.rows], 3)
            problems.append(f"The files {names} {question.text}")
    return data, problems


def behaviour(network: nn.Module, data: DataModule, expected: float | None) -> list[str]:
    """Does the model act on these inputs as it must have on its own?"""
    rows = sample(data.records, data.rows.train, CHECKED_ROWS, "preflight")
    labels, logits = data.records.y[rows], logits_of(network, data, rows)
    if not np.isfinite(logits).all():
        return ["The model's outputs on the training rows are not finite. Check the preprocessing."]
    predicted, own_code = logits.argmax(1), isinstance(network, RecipeModel)
    right = predicted == labels
    now = f"The model gets {right.mean():.1%} of its own training rows right"
    problems = []

    counts = confusion_matrix(predicted, labels, labels=range(data.num_classes))
    order = linear_sum_assignment(counts + np.eye(len(counts)) / 2, maximize=True)[1]
    reordered = order[predicted] == labels
    if _better(reordered, right) and not _clueless(logits[:, np.argsort(order)], labels):
        names = json.dumps([data.records.classes[k] for k in order], ensure_ascii=False)
        problems.append(
            f"{now}, but {reordered.mean():.1%} if its outputs are in another class order. "
            f"Give that order: --data.classes '{names}'."
        )

    gains, bare = {}, copy.copy(network)
    note(bare, preprocessing=None)
    for options, other in () if problems or own_code else data.other_preprocessing():
        changed = logits_of(bare, other, rows)
        hits = changed.argmax(1) == labels
        if _better(hits, right) and not _clueless(changed, labels):
            gains[options] = hits.mean()
    if gains:
        best = max(gains, key=lambda options: gains[options])
        problems.append(f"{now}, but {gains[best]:.1%} with {best}. The preprocessing must differ.")
    if not problems and _clueless(logits, labels) and own_code:
        problems.append(
            f"{now}, which is about chance. Check that the recipe prepares these rows as your "
            "training did, and that its outputs are in the order of the classes "
            f"{listing(data.records.classes)}."
        )
    elif not problems and _clueless(logits, labels):
        problems.append(
            f"{now}, which is about chance, so the preprocessing must be wrong. Check the order, "
            f"scale and size of the inputs, or save your own as Arrays.{data.about_inputs()}"
        )
    if expected is not None and not problems:
        found = accuracy_on(network, data, data.rows.test)
        if abs(found - expected) > ACCURACY_TOLERANCE:
            problems.append(
                f"The held-out accuracy is {found:.3f}, not the {expected:.3f} of --accuracy. "
                "Check the preprocessing."
            )
    return problems


def _better(hits: np.ndarray, baseline: np.ndarray) -> bool:
    """By a point or more, and beyond chance (McNemar)."""
    won, lost = int((hits & ~baseline).sum()), int((~hits & baseline).sum())
    return won - lost > len(hits) / 100 and binomtest(won, won + lost).pvalue < 0.001


def _clueless(logits: np.ndarray, labels: np.ndarray) -> bool:
    found = skill(logits, labels)
    return found is not None and found < CLUELESS

"""Do the weights that training starts from already know the data?

If they do, so does every reference, and no comparison with the references can clear a model.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ..auditing import Undefined, attacks
from ..auditing.statistics import auc, skill
from ..core.errors import InputError
from ..datamodules import DataModule
from ..datamodules.sampling import per_class, sample
from ..networks import Taps
from ..networks.taps import INPUT, moved, weighted_layers
from ..recipes import BuiltInRecipe
from ..recipes.trained import Trained
from ..store.run import Run
from ..store.weights import file_and_key
from .observe import logits_of, read

ROWS = 500
EXAMPLES_PER_CLASS = 20
# A random network can happen to suit an easy task, but hardly this many in a row.
SEEDS = 12
LEAST_SKILL = 0.05
# Training rows stand out from held-out ones: by this many standard errors, and blatantly.
SIGNIFICANT, BLATANT_AUC = 4, 0.6
REMEDY = (
    "Start from weights that never saw this data. If these never did, say how you know with "
    "--attest 'TEXT'."
)


@dataclass(frozen=True)
class Start:
    """Either the `doubt` about the starting weights, or the `basis` for trusting them.

    Weights that are drawn at random need neither.
    """

    doubt: str | None = None
    basis: str | None = None


def start_of(
    recipe: BuiltInRecipe,
    data: DataModule,
    trained: nn.Module,
    device: torch.device,
    attest: str | None = None,
) -> Start:
    """For the recipe's starting weights, and all the rows that have been forgotten so far."""
    earlier = _run_behind(recipe)
    seen = earlier and _trained_on_forgotten(earlier, data)
    if earlier and seen:
        return Start(
            f"The starting weights come from {earlier.run.path}, which trained on forgotten rows, "
            "so every retrain knows them too. Forget them there first, and train from the result."
        )
    if earlier and seen is not None:
        return Start(
            basis=f"The starting weights come from {earlier.run.path}, whose records show that it "
            "never trained on the forgotten rows."
        )
    own = recipe.prepared(data)
    return examine_start(
        lambda seed: recipe.new_network(own, seed), own, trained, device, attest or recipe.attest
    )


def examine_start(
    fresh: Callable[[int], nn.Module],
    data: DataModule,
    trained: nn.Module,
    device: torch.device,
    attest: str | None,
) -> Start:
    """`fresh` makes the starting network for a seed, and `trained` shows what knowing means."""
    trial = _Trial(data, trained, device)
    start = fresh(0)
    given = _given(start, fresh(1))
    names_labels = trial.predicts(start) and all(trial.predicts(fresh(k)) for k in range(1, SEEDS))
    if not (given or names_labels):
        return Start()
    views = [trial.logits(start)] if names_labels else []
    if given:
        views.append(trial.nearest_means(start, given))
    forgotten, retained = (
        max(trial.advantage(view, rows) for view in views)
        for rows in (trial.forgotten, trial.retained)
    )
    if forgotten >= BLATANT_AUC:
        return Start(
            "The starting weights already tell the forgotten rows from held-out ones (AUC "
            f"{forgotten:.2f}), so every retrain may know them too. Start from weights that never "
            "saw this data, or hold out rows that are like the training rows."
        )
    if names_labels:
        found = "already predict the labels"
    elif max(forgotten, retained) > 0.5:
        found = "already tell training rows from held-out ones"
    elif trial.separates_classes(start, given):
        found = "already hold features that tell these classes apart"
    else:
        return Start(
            basis="Training starts from given weights. Tests found that they know neither these "
            "rows nor this task."
        )
    if attest:
        return Start(
            basis=f"The starting weights {found}. That they never saw the forgotten rows rests on "
            f"the user's statement, which Vestige cannot check: “{attest}”"
        )
    return Start(
        f"The starting weights {found}, so they may have learned from the forgotten rows, and "
        f"every retrain with them. {REMEDY}"
    )


class _Trial:
    """A few rows of each kind. Scores cover `rows`, and the other attributes are positions."""

    def __init__(self, data: DataModule, trained: nn.Module, device: torch.device) -> None:
        self.data, self.device = data, device
        records, retain = data.records, data.rows.retain
        half = sample(records, retain, len(retain) // 2 + 1, "start")
        examples = per_class(records, half, EXAMPLES_PER_CLASS, "start")
        sets = np.setdiff1d(retain, examples), _forgotten(data), data.rows.unseen
        parts = [examples, *(sample(records, rows, ROWS, "start") for rows in sets)]
        self.rows = np.concatenate(parts)
        self.labels = records.y[self.rows]
        self.examples, self.retained, self.forgotten, self.unseen = np.split(
            np.arange(len(self.rows)), np.cumsum([len(part) for part in parts[:-1]])
        )
        self.training = np.concatenate([self.retained, self.forgotten])
        self.trained = self.logits(trained)

    def logits(self, network: nn.Module) -> np.ndarray:
        with moved([network], self.device):
            return logits_of(network, self.data, self.rows)

    def skill(self, scores: np.ndarray, at: np.ndarray) -> float:
        return skill(np.nan_to_num(scores[at]), self.labels[at]) or 0.0

    def predicts(self, network: nn.Module) -> bool:
        logits, least = self.logits(network), self.skill(self.trained, self.retained) / 3
        sets = [self.training, *([self.forgotten] if len(self.forgotten) >= 100 else [])]
        return any(self.skill(logits, at) > max(least, LEAST_SKILL) for at in sets)

    def nearest_means(self, network: nn.Module, given: set[str]) -> np.ndarray:
        """Scores of a classifier on what the given layers compute, from a few examples."""
        layers = list(weighted_layers(network, self.data.example_for(network)))
        last = max((k for k, name in enumerate(layers) if f"{name}.weight" in given), default=-1)
        taps = Taps({"h": [layers[min(last + 1, len(layers) - 1)] + INPUT]})
        with moved([network], self.device):
            x = np.nan_to_num(read(network, self.data, self.rows, taps)["h"].astype(float))
        x = (x - x.mean(0)) / np.maximum(x.std(0), 1e-9)
        members = np.eye(self.data.num_classes)[self.labels[self.examples]]
        means = members.T @ x[self.examples] / np.maximum(members.sum(0), 1)[:, None]
        return (x @ means.T - np.square(means).sum(1) / 2) / np.sqrt(x.shape[1])

    def advantage(self, scores: np.ndarray, members: np.ndarray) -> float:
        """The AUC of members against held-out rows if it is significant, and else 0.5."""
        margins = attacks.logit_margin(np.nan_to_num(scores), self.labels)
        try:
            found = auc(margins, members, self.unseen, self.labels)
        except Undefined:
            return 0.5
        # A handful of rows can show no spread, so the error is at least that of random ranks.
        people = self.data.records.keys[self.rows]
        least = (1 / len(set(people[members])) + 1 / len(set(people[self.unseen]))) / 12
        error = np.sqrt(max(found.variance(people), least))
        return found.value if found.value - 0.5 > SIGNIFICANT * error else 0.5

    def separates_classes(self, network: nn.Module, given: set[str]) -> bool:
        """Nearly as well as the trained model, and clearly better than scrambled weights."""
        scrambled, draws = copy.deepcopy(network), torch.Generator().manual_seed(0)
        for weight in scrambled.parameters():
            order = torch.randperm(weight.numel(), generator=draws)
            weight.data.copy_(weight.data.flatten()[order].view(weight.shape))
        own, blind = (
            self.skill(self.nearest_means(one, given), self.training)
            for one in (network, scrambled)
        )
        lead = own - blind > max(0.01, min(LEAST_SKILL, (0.5 - blind) / 2))
        return lead and own > 0.9 * self.skill(self.trained, self.unseen)


def _given(one: nn.Module, other: nn.Module) -> set[str]:
    """The weights that no seed changes, leaving out those that merely start at a constant."""
    theirs = dict(other.named_parameters())
    return {
        name
        for name, weight in one.named_parameters()
        if weight.ndim > 1 and weight.std() > 0 and torch.equal(weight, theirs[name])
    }


def _forgotten(data: DataModule) -> np.ndarray:
    return np.setdiff1d(data.rows.history()[0].train, data.rows.retain)


def _run_behind(recipe: BuiltInRecipe) -> Trained | None:
    """The run that wrote the starting weights, if they are still in it and its data is at hand."""
    if recipe.pretrained is None:
        return None
    try:
        run = Run.open(file_and_key(Path(recipe.pretrained["source"]))[0].parent)
        same = run.manifest["weights"] == recipe.pretrained["hash"]
        return Trained.open(run.path) if same else None
    except InputError:
        return None


def _trained_on_forgotten(earlier: Trained, data: DataModule) -> bool | None:
    """None where the earlier run's records show neither."""
    old, new, rows = earlier.data.records, data.records, _forgotten(data)
    kept = earlier.data.rows.retain
    # An approximate method may have left anything that its original learned.
    seen = kept if earlier.run.manifest.get("exact", True) else earlier.data.rows.history()[0].train
    pairs = set(zip(old.ids[kept].tolist(), old.contents[kept].tolist(), strict=True))
    if not pairs.isdisjoint(zip(new.ids[rows].tolist(), new.contents[rows].tolist(), strict=True)):
        return True
    shared = np.isin(new.ids[rows], old.ids[seen]) | np.isin(new.contents[rows], old.contents[seen])
    if old.groups is not None and new.groups is not None:
        shared |= np.isin(new.groups[rows], old.groups[seen])
    classes = {new.classes[k] for k in data.rows.removed_classes} & {
        old.classes[k] for k in set(old.y[seen])
    }
    # Row numbers say nothing about the rows of another file.
    named = old.fingerprint == new.fingerprint or not any(
        records.ids[:2].tolist() == ["0", "1"] for records in (old, new)
    )
    own = earlier.recipe.prepared(earlier.data)
    random = not _given(*(earlier.recipe.new_network(own, seed) for seed in (0, 1)))
    return False if named and random and not (shared.any() or classes) else None

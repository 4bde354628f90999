"""What a network that has yet to be trained makes of a few rows."""

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import nn

from ..auditing import Undefined, attacks
from ..auditing.statistics import lead, skill
from ..datamodules import DataModule
from ..datamodules.sampling import per_class, sample
from ..networks import Taps
from ..networks.notes import note
from ..networks.running import copy_of, moved
from ..networks.taps import INPUT, weighted_layers
from .observe import logits_on, read

ROWS = 500
EXAMPLES_PER_CLASS = 20
LEAST_SKILL = 0.05
SCRAMBLES = 4


class Trial:
    """A few rows of each kind. Scores cover `rows`, and the other attributes are positions."""

    def __init__(self, data: DataModule, trained: nn.Module, device: torch.device) -> None:
        self.data, self.device = data, device
        records, retain = data.records, data.rows.retain
        half = sample(records, retain, len(retain) // 2 + 1, "start")
        examples = per_class(records, half, EXAMPLES_PER_CLASS, "start")
        sets = np.setdiff1d(retain, examples), forgotten_rows(data), data.rows.unseen
        parts = [examples, *(sample(records, rows, ROWS, "start") for rows in sets)]
        self.rows = np.concatenate(parts)
        self.labels = records.y[self.rows]
        self.examples, self.retained, self.forgotten, self.unseen = np.split(
            np.arange(len(self.rows)), np.cumsum([len(part) for part in parts[:-1]])
        )
        self.training = np.concatenate([self.retained, self.forgotten])
        self.trained = self.logits(trained)

    def logits(self, network: nn.Module) -> np.ndarray:
        return logits_on(self.device, network, self.data, self.rows)

    def skill(self, scores: np.ndarray, at: np.ndarray) -> float:
        return skill(np.nan_to_num(scores[at]), self.labels[at]) or 0.0

    def predicts(self, network: nn.Module) -> bool:
        logits, least = self.logits(network), self.skill(self.trained, self.retained) / 3
        sets = [self.training, *([self.forgotten] if len(self.forgotten) >= 100 else [])]
        return any(self.skill(logits, at) > max(least, LEAST_SKILL) for at in sets)

    def features(self, network: nn.Module, given: set[str]) -> np.ndarray:
        """What the given layers compute, standardised."""
        layers = list(weighted_layers(network, self.data.example_for(network)))
        last = max((k for k, name in enumerate(layers) if f"{name}.weight" in given), default=-1)
        taps = Taps({"h": [layers[min(last + 1, len(layers) - 1)] + INPUT]})
        with moved([network], self.device):
            x = np.nan_to_num(read(network, self.data, self.rows, taps)["h"].astype(float))
        return (x - x.mean(0)) / np.maximum(x.std(0), 1e-9)

    def nearest_means(self, x: np.ndarray) -> np.ndarray:
        """Scores of a classifier on the features, from a few examples."""
        members = np.eye(self.data.num_classes)[self.labels[self.examples]]
        means = members.T @ x[self.examples] / np.maximum(members.sum(0), 1)[:, None]
        return (x @ means.T - np.square(means).sum(1) / 2) / np.sqrt(x.shape[1])

    def advantage(self, scores: np.ndarray, members: np.ndarray) -> float:
        """The AUC of members against held-out rows if it is significant, and else 0.5."""
        margins = attacks.logit_margin(np.nan_to_num(scores), self.labels)
        try:
            found = lead(
                margins, members, self.unseen, self.labels, self.data.records.keys[self.rows]
            )
        except Undefined:
            return 0.5
        return found.value if found.significant else 0.5

    def new_head(self, x: np.ndarray) -> np.ndarray:
        """Scores of a head that is trained on the retained rows' features."""
        known = np.concatenate([self.examples, self.retained])
        targets = np.eye(self.data.num_classes)[self.labels[known]]
        return RidgeCV(np.logspace(-2, 4, 7)).fit(x[known], targets).predict(x)

    def separates_classes(self, network: nn.Module, given: set[str]) -> bool:
        """Nearly as well as the trained model, and clearly better than scrambled weights."""
        others = np.concatenate([self.forgotten, self.unseen])

        def skills(one: nn.Module) -> np.ndarray:
            x = self.features(one, given)
            by_means = self.skill(self.nearest_means(x), self.training)
            return np.array([by_means, self.skill(self.new_head(x), others)])

        own = skills(network)
        ahead = own > 0.9 * self.skill(self.trained, self.unseen)
        # On an easy task, one random network can be far ahead of another.
        for seed in range(SCRAMBLES):
            if ahead.any():
                blind = skills(_scrambled(network, seed))
                ahead &= own - blind > np.clip((0.5 - blind) / 2, 0.01, LEAST_SKILL)
        return bool(ahead.any())


def _scrambled(network: nn.Module, seed: int) -> nn.Module:
    scrambled, draws = copy_of(network), torch.Generator().manual_seed(seed)
    # No other model has these layers, so there is nothing to share.
    note(scrambled, frozen=None)
    for weight in scrambled.parameters():
        order = torch.randperm(weight.numel(), generator=draws)
        weight.data.copy_(weight.data.flatten()[order].view(weight.shape))
    return scrambled


def forgotten_rows(data: DataModule) -> np.ndarray:
    return np.unique(np.concatenate([rows.forget for rows in data.rows.history()]))

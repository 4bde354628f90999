"""Regrow, Vestige's own method: prune what was learned, by depth, and grow it back quickly."""

from collections import Counter

import numpy as np

from ...networks import Parties
from ...networks.taps import plain_weight, weighted_layers
from ..quick import QuickUnlearner, resize


class Regrow(QuickUnlearner):
    """`FastRetrain` from a warm start: each layer is mixed with a new one, the deeper the more.

    Args:
        keep: The share of the first layer that survives. It falls to 0 at the last.
    """

    keep: float = 0.8

    blind = True
    budget = (0.17, 2)
    least_steps = 100
    search = {"stride": (0.01, 0.2), "pace": (0.02, 0.5), "keep": (0.1, 1)}
    needs_head = True

    def check(self) -> None:
        super().check()
        self.require(0 <= self.keep <= 1, "keep", "between 0 and 1")

    def begin(self) -> None:
        super().begin()
        layers = weighted_layers(self.network, self.example(self.data))
        weights = {name: plain_weight(self.network.get_submodule(name)) for name in layers}
        # Tied layers count once.
        distinct = {id(w): (n, w) for n, w in weights.items() if w is not None and w.requires_grad}
        distinct.pop(id(plain_weight(self.head_layer)), None)
        mixed, fresh = dict(distinct.values()), self.untrained()
        for name, share in zip(mixed, self._shares(list(mixed)), strict=True):
            weight, new = mixed[name].data, fresh.get_parameter(f"{name}.weight").data
            size = new.norm().to(weight)
            resize(resize(weight, size).lerp_(new.to(weight), 1 - share), size)
        self.reinitialise_layers([self.head_name])

    def _shares(self, layers: list[str]) -> list[float]:
        """Each party's encoder has depths of its own. The top model lies below them all."""
        if not isinstance(self.network, Parties):
            return np.linspace(self.keep, 0, len(layers)).tolist()
        owners = Counter(name.split(".")[1] for name in layers if name.startswith("encoders."))
        shares = [s for depth in owners.values() for s in np.linspace(self.keep, 0, depth).tolist()]
        return shares + [0.0] * (len(layers) - len(shares))

"""The references' scores, each of which can be left out in turn at no further cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .eval_set import Outputs

Signal = Callable[[Outputs], np.ndarray]


@dataclass(frozen=True)
class Moments:
    """Each row's mean over `count` models, and its sum of squares about that mean."""

    count: int
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, values: "np.ndarray | Moments") -> "Moments":
        if isinstance(values, Moments):
            return values
        mean = values.mean(0) if len(values) else np.empty(0)
        return cls(len(values), mean, np.square(values - mean).sum(0) if len(values) else mean)

    def without(self, own: np.ndarray) -> "Moments":
        if self.count == 1:
            return Moments.of(np.empty(0))
        mean = self.mean + (self.mean - own) / (self.count - 1)
        return Moments(self.count - 1, mean, self.squares - (own - self.mean) * (own - mean))


class ReferenceScores(list[Outputs]):
    """The outputs of models that never saw the forgotten rows."""

    def __init__(self, outputs: Sequence[Outputs] = ()) -> None:
        super().__init__(outputs)
        self._moments: dict[str, Moments] = {}
        self._whole: Any = None

    @classmethod
    def of(cls, outputs: Sequence[Outputs]) -> "ReferenceScores":
        return outputs if isinstance(outputs, cls) else cls(outputs)

    def folds(self) -> list["ReferenceScores"]:
        """For each model, the others: no model is its own reference."""
        found = [ReferenceScores([*self[:k], *self[k + 1 :]]) for k in range(len(self))]
        for fold, one in zip(found, self, strict=True):
            fold._whole = self, one
        return found

    def moments(self, name: str, signal: Signal) -> Moments:
        if self._whole:
            whole, left_out = self._whole
            return whole.moments(name, signal).without(signal(left_out))
        if name not in self._moments:
            self._moments[name] = Moments.of(np.array([signal(one) for one in self]))
        return self._moments[name]

"""The rows that models are scored on, and one model's outputs on them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from .arrays import Undefined

T = TypeVar("T")
NO_LAYERS = "the model shows only its outputs"


@dataclass(frozen=True, eq=False)
class EvalSet:
    """Each row appears once. The named sets are positions in `rows`.

    Attributes:
        rows: Indices into the dataset.
        forget: Training rows that the request removes.
        retain: Training rows that stay.
        test: Held-out rows of the retained classes.
        unseen: Rows that no model trained on, of any class.
        probed: Features are kept for this many rows, which come first.
        learned: And for this many training rows after those, in a request for classes.
        monitored: For records, the forgotten rows that a run may have chosen its epoch by.
        names: Each row's person, or else its id.
        classes: The forgotten classes; empty for a request about records.
        people: Equal for rows of one person, where that is known.
        gallery: Indices into the dataset of a few training rows of every class.
    """

    rows: np.ndarray
    labels: np.ndarray
    forget: np.ndarray
    retain: np.ndarray
    test: np.ndarray
    unseen: np.ndarray
    probed: int
    classes: tuple[int, ...] = ()
    people: np.ndarray | None = None
    learned: int = 0
    monitored: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    names: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    gallery: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    gallery_labels: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @cached_property
    def attacked(self) -> np.ndarray:
        return np.concatenate([self.forget, self.unseen_like_forget])

    @cached_property
    def traced(self) -> np.ndarray:
        """Every forgotten record, and then the placebos."""
        return np.concatenate([self.monitored, self.forget, self.unseen])

    @cached_property
    def unseen_like_forget(self) -> np.ndarray:
        """The non-members to compare forgotten rows with."""
        return self._unseen_of(self.classes or self.labels[self.forget])

    @cached_property
    def unseen_like_retain(self) -> np.ndarray:
        return self._unseen_of(self.labels[self.retain])

    @cached_property
    def probe_target(self) -> np.ndarray:
        """What a probe must find: the forgotten classes, or the forgotten records."""
        if self.classes:
            return np.isin(self.labels[: self.probed], self.classes)
        return np.isin(np.arange(self.probed), self.forget)

    def person_of(self, positions: np.ndarray) -> np.ndarray:
        """Where people are not known, each row is one."""
        return positions if self.people is None else self.people[positions]

    def _unseen_of(self, labels: np.ndarray | tuple[int, ...]) -> np.ndarray:
        return self.unseen[np.isin(self.labels[self.unseen], labels)]


@dataclass(frozen=True, eq=False)
class Outputs:
    """What one forward pass over an evaluation set gave. Every metric is a function of this.

    Attributes:
        features: Of the probed rows, from shallow to deep. `learned` has those of the next rows.
        memo: Per-row results that are slow to get.
        chosen: Whether the monitor rows chose the model's epoch or settings.
        descends: Whether a method is known to have made the model from the original.
        peers: The references' outputs after the model's method, if that reads no forgotten row.
    """

    logits: np.ndarray
    features: dict[str, np.ndarray]
    gallery: dict[str, np.ndarray] = field(default_factory=dict)
    learned: dict[str, np.ndarray] = field(default_factory=dict)
    memo: dict[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    warm_starts: dict[str, dict[int, torch.Tensor]] = field(default_factory=dict)
    chosen: bool = False
    descends: bool = False
    peers: list["Outputs"] = field(default_factory=list)

    def tensor(self, layer: str | None = None) -> torch.Tensor:
        """A layer's features, where the model ran: a GPU makes probes and CKA far quicker."""
        return torch.from_numpy(self.features[layer or self.main_layer]).to(self.device)

    def remember(self, key: str, compute: Callable[[], T]) -> T:
        if key not in self.memo:
            try:
                self.memo[key] = compute()
            except Undefined as reason:
                self.memo[key] = Undefined(*reason.args)
        if isinstance(self.memo[key], Undefined):
            raise Undefined(*self.memo[key].args)
        return self.memo[key]

    def reduced(self) -> "Outputs":
        """Only what has been remembered. Many references then take little memory."""
        nothing = np.empty((0, 0))
        return Outputs(nothing, dict.fromkeys(self.features, nothing), memo=self.memo)

    @property
    def predicted(self) -> np.ndarray:
        """Each row's class, or -1 where its outputs are not finite."""
        return self.remember(
            "predicted",
            lambda: np.where(np.isfinite(self.logits).all(1), self.logits.argmax(1), -1),
        )

    @property
    def main_layer(self) -> str:
        if not self.features:
            raise Undefined(NO_LAYERS)
        return "penultimate" if "penultimate" in self.features else list(self.features)[-1]

    @property
    def embedding(self) -> np.ndarray:
        return self.features[self.main_layer]

    def logits_at(self, positions: np.ndarray) -> np.ndarray:
        if len(positions) == 0:
            raise Undefined("there are no such rows to score")
        logits = self.logits[positions].astype(np.float64)
        if not np.isfinite(logits).all():
            raise Undefined("the model's outputs are not finite")
        return logits

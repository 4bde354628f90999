"""What is fitted on training rows before a network sees them. It is part of the model."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..store.hashing import digest
from .records import Records

Encoder = Callable[[Any], np.ndarray]
"""From rows of `Records.x` to the network's inputs."""


@dataclass(frozen=True)
class Slot:
    """One input of the network: `(value - subtract) / divide`. `other` is a fill or a weight."""

    key: Hashable
    name: str
    subtract: float = 0.0
    divide: float = 1.0
    other: float = 0.0


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """`fitted` is the content of `preprocessing.json`."""

    fitted: dict[str, Any]

    @cached_property
    def slots(self) -> list[Slot | None]:
        """None stands for an input that is always 0, kept so that the network's width holds."""
        raise NotImplementedError

    def encoder(self, records: Records) -> Encoder:
        raise NotImplementedError

    def as_wide_as(self, other: Self) -> Self:
        """With unnamed inputs added, in places that do not depend on what the other has more."""
        raise NotImplementedError

    def in_place_of(self, other: Self) -> Self:
        """These values in the other's slots. What only the other has stays unnamed."""
        raise NotImplementedError

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.fitted)

    @property
    def width(self) -> int:
        return len(self.slots)

    def is_part_of(self, other: Self) -> bool:
        """Whether every name and number here is in the other too, wherever it stands."""
        theirs = {slot.key: slot for slot in other.slots if slot}
        own = [slot for slot in self.slots if slot]
        if not all(slot.key in theirs for slot in own):
            return False
        sides = own, [theirs[slot.key] for slot in own]
        ours, others = ([(s.subtract, s.divide, s.other) for s in side] for side in sides)
        return np.allclose(ours, others, rtol=1e-12, atol=0)

    def conversion_to(self, old: Self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`source`, `scale` and `shift`: the old inputs are `x[:, source] * scale + shift`."""
        places = {slot.key: (at, slot) for at, slot in enumerate(self.slots) if slot}
        source, scale, shift = np.zeros(old.width, int), np.zeros(old.width), np.zeros(old.width)
        for at, before in enumerate(old.slots):
            if before and before.key in places:
                source[at], now = places[before.key]
                scale[at] = now.divide / before.divide
                shift[at] = (now.subtract - before.subtract) / before.divide
        return source, scale, shift

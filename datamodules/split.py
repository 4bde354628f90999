"""Which rows play which part."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ..store.hashing import digest

no_rows = partial(np.empty, 0, np.int64)


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted indices into the records.

    Attributes:
        train: What the model in hand was trained on, less what earlier requests removed.
        test: Held out, for accuracy.
        unseen: Held out, as non-members. None is a copy of a training row.
        shadow: Reserved for shadow models.
        validation: What the user's own training stops by. They are no non-members.
        forget: The part of `train` that the current request removes.
        classes: The classes that the current request removes.
        removed_classes: The classes that this and earlier requests removed.
        before: The rows before the current request.
    """

    train: np.ndarray
    test: np.ndarray
    unseen: np.ndarray
    shadow: np.ndarray
    forget: np.ndarray = field(default_factory=no_rows)
    classes: tuple[int, ...] = ()
    removed_classes: tuple[int, ...] = ()
    before: "Split | None" = None
    validation: np.ndarray = field(default_factory=no_rows)

    def history(self) -> list["Split"]:
        """The rows before any request, and after each."""
        found = [self]
        while found[-1].before is not None:
            found.append(found[-1].before)
        return found[::-1]

    @cached_property
    def retain(self) -> np.ndarray:
        return np.setdiff1d(self.train, self.forget, assume_unique=True)

    def is_forgotten(self, rows: np.ndarray) -> np.ndarray:
        return self._forgotten.take(rows, mode="clip")

    @cached_property
    def _forgotten(self) -> np.ndarray:
        # One spare entry at the end answers for every later row.
        return np.bincount(self.forget, minlength=self.forget.max(initial=0) + 2) > 0

    @property
    def kind(self) -> str:
        return "classes" if self.classes else "records"

    def fingerprint(self) -> str:
        parts = self.train, self.test, self.unseen, self.shadow, self.forget
        return digest(*parts, *[self.validation] * bool(len(self.validation)))

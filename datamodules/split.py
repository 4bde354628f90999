"""Which rows play which part."""

from dataclasses import dataclass, field, replace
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
        erased: How many training rows of the current request the data no longer has as they were.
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
    erased: int = 0

    def history(self) -> list["Split"]:
        """The rows before any request, and after each."""
        found = [self]
        while found[-1].before is not None:
            found.append(found[-1].before)
        return found[::-1]

    @cached_property
    def retain(self) -> np.ndarray:
        return self.train[~self.is_forgotten(self.train)] if len(self.forget) else self.train

    def without(self, rows: np.ndarray) -> "Split":
        """As if these forgotten rows had been erased, whichever request they belong to."""
        found = None
        for step in self.history():
            train, forget = (some[~np.isin(some, rows)] for some in (step.train, step.forget))
            erased = step.erased + len(step.forget) - len(forget)
            found = replace(step, train=train, forget=forget, erased=erased, before=found)
        assert found is not None
        return found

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

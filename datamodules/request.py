"""Forget requests."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError, listing
from ..core.settings import plain
from ..store.ledger import Asked
from .records import Directory, Records, is_among
from .sampling import shuffled
from .split import Split

WAYS = ("classes", "ids", "groups", "fraction", "riskiest", "official")


@dataclass(frozen=True)
class Request:
    """What to forget. Give exactly one of the options before `seed`.

    Args:
        classes: Class names or numbers. A name wins over a number that is spelled the same.
        ids: A text or CSV file that names records. A list will do: [r17, r18].
        groups: The same for people; all their records are forgotten.
        fraction: A random, stratified share of the training rows.
        riskiest: The share of the training rows that an attack exposes most.
        official: The forget set that the dataset's authors fixed. Only MuFac has one.
        seed: Decides which rows a fraction takes.
        column: The column of that file to read, if it is not named as in the data.
        exact_spelling: Names in the data that differ from the request's only in case, spaces,
            accents or a number's form are someone else's. By default they stop the run.
        allow_unknown: Record names that are not in the data as `not found`, and leave them out
            if they ever appear. By default they stop the run, as a near match always does.
        named: The ids or people that the request came to. The ledger keeps them.
        details: Each name's ticket numbers and dates in the file.
    """

    classes: list[int | str] | None = None
    ids: Path | list[str] | None = None
    groups: Path | list[str] | None = None
    fraction: float | None = None
    riskiest: float | None = None
    official: bool | None = None
    seed: int = 0
    column: str | None = None
    exact_spelling: bool | None = None
    allow_unknown: bool | None = None
    named: list[str] | None = None
    details: dict[str, dict[str, str]] | None = None

    def __post_init__(self) -> None:
        if sum(getattr(self, way) is not None for way in WAYS) != 1:
            options = ", ".join(f"--forget.{way}" for way in WAYS)
            raise InputError(f"Say what to forget with exactly one of {options}.")
        for way in ("fraction", "riskiest"):
            if not 0 <= (share := getattr(self, way) or 0) <= 1:
                raise InputError(f"--forget.{way} must lie between 0 and 1, not {share}.")

    @property
    def kind(self) -> str:
        return "records" if self.classes is None else "classes"

    def plain(self) -> dict[str, Any]:
        given = {name: plain(value) for name, value in vars(self).items() if value is not None}
        given.pop("details", None)
        if self.fraction is None:
            del given["seed"]
        return given

    def options(self) -> dict[str, Any]:
        """As a command takes it."""
        return {name: value for name, value in self.plain().items() if name != "named"}

    def resolved(self, known: Records | Directory) -> "Request":
        """With the ids or people read from their file, and every one of them checked."""
        way = "ids" if self.groups is None else "groups"
        source = getattr(self, way)
        if source is None or self.named is not None:
            return self
        from .readers.names import as_source, names_in

        if isinstance(known, Records):
            known = Directory(known.ids, known.groups, known.notes)
        source, spelling = as_source(source), bool(self.exact_spelling)
        found = names_in(source, way, self.column, spelling, known, bool(self.allow_unknown))
        changes: dict[str, Any] = {way: source, "named": list(found), "details": found}
        return replace(self, **changes)

    def class_indices(self, records: Records) -> tuple[int, ...]:
        return tuple(sorted({_class_index(records, name) for name in self.classes or ()}))

    def refuse_all(self, selected: int, training_rows: int) -> None:
        if selected == training_rows:
            raise InputError(
                f"The request selects all {training_rows} training rows and leaves nothing to "
                "retain. Ask for less, or delete the model."
            )

    def summary(self, records: Records, rows: Split) -> Asked:
        """For a request of format 1, which kept no ledger. `rows` are those after it."""
        people = None if records.groups is None else set(records.groups[rows.forget].tolist())
        names = records.ids if self.groups is None or records.groups is None else records.groups
        matched = set(names[rows.forget].tolist())
        return Asked(
            **self.options(),
            kind=self.kind,
            class_names=[records.classes[label] for label in rows.classes],
            rows=len(rows.forget),
            people=None if people is None else len(people),
            training_rows=len(rows.train),
            not_in_training=[name for name in self.named or () if name not in matched],
        )

    def apply(self, records: Records, rows: Split) -> Split:
        """The rows after this request, on top of any that `rows` already has."""
        if self.named is None and (self.ids, self.groups) != (None, None):
            return self.resolved(records).apply(records, rows)
        train, classes = rows.retain, self.class_indices(records)
        if absent := [label for label in classes if label not in records.y[train]]:
            names = listing(records.classes[label] for label in absent)
            raise InputError(f"No training row is left of class {names}. Name other classes.")
        forget = self._select(records, train, classes)
        if len(forget) == 0 and self.named:
            raise InputError(
                f"The forget set is empty: {listing(self.named, 5)} are held out, or are "
                "forgotten already. This model has no training row of theirs."
            )
        if len(forget) == 0:
            raise InputError(
                f"The request selects none of the {len(train)} training rows, so the forget set "
                "is empty. Ask for more."
            )
        self.refuse_all(len(forget), len(train))
        seen = np.concatenate([train, rows.validation])
        rows = replace(
            rows,
            train=train,
            forget=forget,
            classes=classes,
            removed_classes=rows.removed_classes + classes,
            before=rows,
            erased=0,
            validation=rows.validation[~np.isin(records.y[rows.validation], classes)],
        )
        if self.named is not None:
            # Nothing of those who asked is used again, not even as a held-out row.
            asked = self._is_named(records)
            kept = {
                name: getattr(rows, name) for name in ("test", "unseen", "shadow", "validation")
            }
            rows = replace(rows, **{name: some[~asked[some]] for name, some in kept.items()})
        if self.groups is not None:
            # A person's other rows resemble theirs, so non-members are people never trained on.
            strangers = ~np.isin(records.keys[rows.unseen], records.keys[seen])
            rows = replace(rows, unseen=rows.unseen[strangers])
        return rows

    def _is_named(self, records: Records) -> np.ndarray:
        column = records.ids if self.groups is None else records.groups
        assert column is not None
        return is_among(column, self.named or [])

    def _select(self, records: Records, train: np.ndarray, classes: tuple[int, ...]) -> np.ndarray:
        if self.classes is not None:
            return train[np.isin(records.y[train], classes)]
        if self.fraction is not None:
            count = round(self.fraction * len(train))
            return np.sort(shuffled(records, train, "forget", self.seed)[:count])
        if self.official is not None:
            if not self.official or "official_forget" not in records.notes:
                raise InputError("This dataset has no official forget set. Name what to forget.")
            return train[train < records.notes["official_forget"]]
        if self.named is None:
            raise InputError("Only `vestige unlearn` can find the riskiest rows. Name them by id.")
        return train[self._is_named(records)[train]]


def _class_index(records: Records, wanted: int | str) -> int:
    names, text = records.classes, str(wanted).strip()
    if text in names:
        return names.index(text)
    alike = [i for i, name in enumerate(names) if name.casefold() == text.casefold()]
    if len(alike) == 1:
        return alike[0]
    # Where some names are numbers, a number read as a position would forget the wrong class.
    if text.isdecimal() and int(text) < len(names) and not any(n.isdecimal() for n in names):
        return int(text)
    raise InputError(f"There is no class {text!r}. The classes are {listing(names, 30)}.")

"""Forget requests."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..store.errors import InputError, listing
from .records import Records
from .rows import Rows
from .sampling import shuffled


@dataclass(frozen=True)
class Request:
    """What to forget. Give exactly one of the options but `seed`.

    Args:
        classes: Class names or numbers. A name wins over a number that is spelled the same.
        fraction: A random, stratified share of the training rows.
        official: The forget set that the dataset's authors fixed. Only MuFac has one.
        seed: Decides which rows a fraction takes.
    """

    classes: list[int | str] | None = None
    fraction: float | None = None
    official: bool | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if len(self.plain().keys() - {"seed"}) != 1:
            raise InputError(
                "Say what to forget with exactly one of --forget.classes and --forget.fraction."
            )

    @property
    def kind(self) -> str:
        return "records" if self.classes is None else "classes"

    def plain(self) -> dict[str, Any]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        if self.fraction is None:
            del given["seed"]
        return given

    def apply(self, records: Records, rows: Rows) -> Rows:
        """The rows after this request, on top of any that `rows` already has."""
        train = rows.retain
        classes: tuple[int, ...] = ()
        if self.classes is not None:
            classes = tuple(sorted({_class_index(records, name) for name in self.classes}))
            forget = train[np.isin(records.y[train], classes)]
            if absent := set(classes) - set(records.y[forget].tolist()):
                names = listing(records.classes[label] for label in absent)
                raise InputError(f"No training row is left of class {names}. Name other classes.")
        elif self.official is not None:
            if not self.official or "official_forget" not in records.notes:
                raise InputError("This dataset has no official forget set. Name what to forget.")
            forget = train[train < records.notes["official_forget"]]
        else:
            assert self.fraction is not None
            if not 0 <= self.fraction <= 1:
                raise InputError(
                    f"--forget.fraction must lie between 0 and 1, not {self.fraction}."
                )
            count = round(self.fraction * len(train))
            forget = np.sort(shuffled(records, train, "forget", self.seed)[:count])
        if len(forget) == 0:
            raise InputError(
                f"The request selects none of the {len(train)} training rows, so the forget set "
                "is empty. Ask for more."
            )
        if len(forget) == len(train):
            raise InputError(
                f"The request selects all {len(train)} training rows and leaves nothing to "
                "retain. Ask for less, or delete the model."
            )
        return replace(rows, train=train, forget=forget, classes=classes, gone=rows.gone + classes)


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

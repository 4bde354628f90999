"""Who asked, when, and what was done. It only grows, and needs none of their data."""

from typing import Any

from .typed import Typed


class Entry(Typed):
    """One request: the options of `--forget`, with the names that they came to.

    Attributes:
        at: When the run that answers it began. Format 1 did not record that.
        method: The import path of the method, or None for weights made elsewhere.
    """

    classes: list[int | str] | None = None
    ids: str | list[str] | None = None
    groups: str | list[str] | None = None
    fraction: float | None = None
    riskiest: float | None = None
    official: bool | None = None
    seed: int = 0
    column: str | None = None
    exact_spelling: bool | None = None
    named: list[str] | None = None
    at: str | None = None
    method: str | None = None

    def request(self) -> dict[str, Any]:
        """The arguments of a `Request`."""
        return self.model_dump(exclude={"at", "method"}, exclude_unset=True)


class Asked(Entry):
    """A request for a reader, with what it came to in the data."""

    kind: str
    class_names: list[str]
    rows: int
    people: int | None
    training_rows: int
    validation_rows: int = 0
    not_in_training: list[str]

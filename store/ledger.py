"""Who asked, when, and what was done. It only grows, and needs none of their data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from filelock import FileLock
from pydantic import Field, TypeAdapter, ValidationError

from ..core.errors import InputError
from .files import write_bytes
from .typed import Typed

# The ledger is fixed once its run is finished. What happens to the run later goes beside it.
LEDGER, EVENTS = "ledger.jsonl", "events.jsonl"

Verdict = Literal["exact", "consistent", "residual", "inconclusive"]
Status = Literal["removed", "never trained on", "already removed", "not found"]


class Asked(Typed):
    """The options of `--forget`, with what they came to.

    Attributes:
        rows: The training rows that it removes, of `training_rows`.
        erased_rows: Those of them that the data no longer had as they were.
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
    allow_unknown: bool | None = None

    kind: str
    class_names: list[str]
    rows: int
    people: int | None
    training_rows: int
    validation_rows: int = 0
    erased_rows: int = 0
    not_in_training: list[str]

    def options(self) -> dict[str, Any]:
        fields = list(Asked.model_fields)
        return self.model_dump(include=set(fields[: fields.index("kind")]), exclude_unset=True)


class Person(Typed):
    """A name in a request: a person's, or a record's. `details` are its tickets and dates."""

    name: str
    status: Status
    rows: int = 0
    details: dict[str, str] = {}


class Some(Typed):
    """A number of rows, with the ids of the first few."""

    count: int = 0
    examples: list[str] = []


class Changes(Typed):
    """How the data differs from what a run had.

    Attributes:
        moved: Rows that are now in another file or loader. They keep their split.
        returned: Those who were forgotten earlier, and whose rows are in the data.
        files: Where the data is now, if it has moved.
        columns: Columns that are new, or gone.
    """

    added: Some = Some()
    gone: Some = Some()
    changed: Some = Some()
    moved: Some = Some()
    reordered: bool = False
    returned: list[str] = []
    files: list[str] = []
    columns: list[str] = []


class Entry(Typed):
    """One request, and the run that answered it. Format 1 recorded only what was asked.

    Attributes:
        named: The ids or people that are never to be used again.
        sha256: Of the delivered file.
    """

    event: Literal["request"] = "request"
    asked: Asked
    named: list[str] | None = None
    people: list[Person] = []
    changes: Changes = Changes()
    at: str | None = None
    run: str | None = None
    method: str | None = None
    verdict: Verdict | None = None
    sha256: str | None = None

    @property
    def way(self) -> Literal["ids", "groups"]:
        return "ids" if self.asked.groups is None else "groups"

    def request(self) -> dict[str, Any]:
        """The arguments of a `Request`."""
        return self.asked.options() | ({} if self.named is None else {"named": self.named})


class Audit(Typed):
    """An audit's verdicts, by the number of each request that it could test."""

    event: Literal["audit"] = "audit"
    at: str
    report: str
    verdicts: dict[int, Verdict]


class Erasure(Typed):
    """What `vestige erase` deleted on behalf of `run`. It is noted before, and again when `done`.

    Attributes:
        took_model: Set in the notes of each run whose model it deleted.
    """

    event: Literal["erase"] = "erase"
    at: str
    run: str
    files: list[str] = []
    done: bool = False
    took_model: bool = False


Event = Entry | Audit | Erasure


@dataclass(frozen=True)
class Ledger:
    """`text` has one event on each line. A later run's starts with the very same bytes."""

    text: bytes = b""
    events: tuple[Event, ...] = ()

    @classmethod
    def read(cls, *files: Path) -> Self:
        """Those of `files` that exist, one after another."""
        text = b"".join(file.read_bytes() for file in files if file.exists())
        try:
            return cls(text, tuple(map(_reader().validate_json, text.splitlines())))
        except ValidationError as error:
            # The ledger itself has been checked against its hash.
            raise InputError(f"{files[-1]} is damaged. Restore it.") from error

    def plus(self, *events: Event) -> Self:
        lines = (e.updated(event=e.event).model_dump_json(exclude_unset=True) for e in events)
        text = "".join(f"{line}\n" for line in lines).encode()
        return type(self)(self.text + text, (*self.events, *events))

    @property
    def requests(self) -> list[Entry]:
        return [event for event in self.events if isinstance(event, Entry)]

    def last_verdict(self, number: int) -> tuple[Verdict, str] | None:
        """On that request, with its date. An exact retrain settles all the requests before it."""
        for entry in self.requests[number - 1 :]:
            if entry.verdict == "exact":
                return "exact", (entry.at or "")[:10]
        audits = [e for e in self.events if isinstance(e, Audit) and number in e.verdicts]
        return (audits[-1].verdicts[number], audits[-1].at[:10]) if audits else None


def unsettled(requests: Sequence[Entry]) -> list[int]:
    """The numbers of the requests since the last exact retrain."""
    exact = [number for number, entry in enumerate(requests, 1) if entry.verdict == "exact"]
    return list(range(max(exact, default=0) + 1, len(requests) + 1))


@cache
def _reader() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="event")])


def note_event(folder: Path, event: Event) -> None:
    """Add to what has happened to a finished run. The next run's ledger takes it over."""
    with FileLock(folder / ".lock"):
        write_bytes(folder / EVENTS, Ledger.read(folder / EVENTS).plus(event).text)

"""`receipt.json`: the facts of one exact deletion. It holds no features and no labels."""

from .ledger import Asked, Changes, Person, Verdict
from .manifest import Quality
from .typed import Typed

RECEIPT, PAGE, SUMS = "receipt.json", "receipt.html", "SHA256SUMS"


class Attack(Typed):
    """One attack's figure for the old and the new model, beside that of a model without the rows.

    Attributes:
        noise: How far from `expected` chance alone carries it, 19 times in 20.
    """

    name: str
    before: float
    after: float
    expected: float
    noise: float
    rows: int


class Skipped(Typed):
    names: list[str]
    reason: str


class Copy(Typed):
    """Where forgotten data, or what was learned from it, may still be."""

    path: str
    holds: str


class Receipt(Typed):
    """`sha256` is that of `model`, and `files` has it for all that the run wrote before this.

    Attributes:
        number: Of the request, among all that this model has met.
        copies: Forgotten rows with an exact copy that stays under another id.
        settles: Earlier requests that had met no exact retrain until this one.
        other_branches: Runs of this model that forgot people whom this one has, with the names.
        changes: How the data differed from that of the model before.
    """

    format: int
    verdict: Verdict
    reasons: list[str]
    number: int
    settles: list[int]
    other_branches: dict[str, list[str]]
    request: Asked
    people: list[Person]
    started: str
    finished: str
    method: str
    training_rows: int
    changes: Changes
    copies: dict[str, list[str]]
    assumptions: list[str]
    quality: dict[str, Quality]
    attacks: list[Attack]
    attacks_not_run: list[Skipped]
    run: str
    model: str
    sha256: str
    files: dict[str, str]
    replaces: str
    verify: str
    remaining_copies: list[Copy]
    versions: dict[str, str]

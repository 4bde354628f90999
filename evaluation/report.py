"""`report.json`."""

from typing import Any

from ..auditing.trace import Trace
from ..auditing.verdict import TestResult
from ..core.settings import Spec
from ..store.ledger import Asked, Verdict
from ..store.manifest import Cost, DataSummary, Quality
from ..store.receipt import Copy
from ..store.typed import Typed


class Audited(Asked):
    """A request, with how many rows stood on each side of its tests."""

    audited_rows: int
    held_out_rows: int
    has_people: bool = False


class Fault(Typed):
    """What rules a model out whatever the tests say, with the verdict that it allows."""

    verdict: Verdict
    reason: str


class MirageReading(Typed):
    tolerance: float
    within_tolerance: dict[str, bool]
    regime: str | None


class Scored(Typed):
    """A model's metrics. `absent` has the reason for each that is missing."""

    name: str = ""
    seed: int | None = None
    metrics: dict[str, float] = {}
    absent: dict[str, str] = {}


class Judged(Scored):
    """A control or a candidate. Only a candidate from a run has the fields from `method` on.

    Attributes:
        exposed: The people, or records, that stand out on their own. At most 100.
        exact: It was made without the forgotten rows, and nothing speaks against that.
    """

    verdict: Verdict
    reasons: list[str]
    tests: list[TestResult]
    trace: Trace | None = None
    exposed: list[str] = []
    mirage: MirageReading | None = None
    exact: bool = False
    faults: list[Fault] = []
    path: str | None = None
    weights: str | None = None
    changed: bool = True

    method: Spec | None = None
    status: str | None = None
    epoch: int | None = None
    stop_reason: str | None = None
    cost: Cost = Cost()
    quality: dict[str, Quality] = {}


class Recheck(Typed):
    """The candidates' verdicts on an earlier request."""

    request: Audited
    candidates: list[Judged]


class ExposureChange(Typed):
    """The shares of forgotten and of retained rows that a model exposes."""

    name: str
    forgotten: float
    retained: float
    newly: int


class Provenance(Typed):
    started: str
    versions: dict[str, str]
    original: str | None
    original_weights: str | None
    recipe: dict[str, Any]
    data: DataSummary


class Report(Typed):
    """One audit.

    Attributes:
        doubts: Why the references may be no yardstick.
        start: What the trust in the recipe's starting point rests on, if on anything.
        retrained: The reference that was saved for the user, and `preprocessing` its file.
    """

    format: int
    request: Audited
    doubts: list[str] = []
    start: str | None = None
    metric: str | None = None
    margin: float | None = None
    candidates: list[Judged]
    controls: list[Judged]
    retrains: list[Scored]
    earlier: list[Recheck]
    twins: dict[str, list[str]]
    remaining_copies: list[Copy]
    provenance: Provenance
    exposure: list[ExposureChange] = []
    retrained: str | None = None
    preprocessing: str | None = None

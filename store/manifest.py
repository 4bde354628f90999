"""`manifest.json`: what a run is, and where it came from."""

from typing import Any, Literal

from ..core.settings import Spec
from .ledger import Asked
from .typed import Typed

RAN_TO_END = "The method ran to its end."


class DataSummary(Typed):
    """Hashes of the rows with their options, of the rows alone, and of the split."""

    fingerprint: str = ""
    records: str = ""
    split: str = ""
    classes: list[str] = []
    rows: dict[str, int] = {}
    columns: list[str] = []


class Link(Typed):
    """A run that this one descends from."""

    path: str
    relative_path: str
    command: str
    method: str | None
    weights: str


class Cost(Typed):
    """A run's own work, with its search for a strength and without audits.

    Attributes:
        share_of_retrain: In floating-point operations. Runs of format 1 have it in seconds.
        estimated: No lone retrain was timed.
    """

    flops: int | None = None
    retrain_flops: int | None = None
    seconds: float | None = None
    retrain_seconds: float | None = None
    share_of_retrain: float | None = None
    estimated: bool = False


class Trial(Typed):
    """In the search for a strength, `score` is the fall in quality, `left` a class's accuracy."""

    options: dict[str, Any]
    score: float | None = None
    left: float | None = None
    diverged: bool = False


class Tuning(Trial):
    """The best trial, and all of them."""

    trials: list[Trial]


class Saved(Typed):
    """A model's files in a folder, and hashes of its weights and its preprocessing."""

    files: list[str] = ["weights.pt"]
    weights: str = ""
    preprocessing: str | None = None


class Quality(Typed):
    """One measure on the held-out rows, before and after a method."""

    before: float
    after: float
    falls_short: bool
    wrecked: bool = False


class Doubt(Typed):
    """Why a retrain may not be exact. `answer` is what would lift it, short of a new recipe."""

    reason: str
    answer: Literal["attest", "erase"] | None = None


class Start(Typed):
    """Either the `doubt` about what training starts from, or the `basis` for trusting it.

    Weights that are drawn at random need neither.

    Attributes:
        code: A hash of the code that was examined.
        files: The size and date of each file that this code read by itself.
    """

    doubt: Doubt | None = None
    basis: str | None = None
    code: str = ""
    files: dict[str, list[int]] = {}


class Manifest(Saved):
    """Every run has the fields up to `versions`. Runs that hold a model have the others.

    Attributes:
        identity: A hash of all that was asked, by which a repeated command knows its folder.
        recipe: How the original was made; every later run inherits it.
        requests: The options of each request so far. The ledger has the rest.
        sha256: Of each file that the run delivers, or that bears witness to it.
        start: What is known of the recipe's starting point.
        machine: What decides the rounding in training, besides `versions`.
        numbered: Whether it is the user's own data, with nothing but row numbers for ids.
        trainer: The Trainer options that changed what an unlearning method learned.
        other_branches: Runs of this model that forgot people whom this one has, with the names.
        twins: Forgotten rows with an exact copy among the retained ones.
        search: The trials by which the method found its strength.
        exact: Whether all that the run delivers was computed without the forgotten rows.
        doubts: Why a model that was trained anew may still know them.
    """

    format: int
    identity: str
    command: Literal["train", "adopt", "unlearn", "audit", "study"]
    status: Literal["running", "done", "diverged"]
    started: str = ""
    versions: dict[str, str] = {}

    seed: int = 0
    recipe: dict[str, Any] = {}
    data: DataSummary = DataSummary()
    lineage: list[Link] = []
    requests: list[dict[str, Any]] = []
    sha256: dict[str, str] = {}
    start: Start | None = None
    cost: Cost = Cost()
    epoch: int = 0
    stop_reason: str | None = None
    tuning: Tuning | None = None

    # Of an original.
    numbered: bool = False
    test_accuracy: float | None = None
    utility: dict[str, float] = {}
    source: str | None = None
    taps: dict[str, list[str]] = {}

    # Of an unlearned model.
    method: Spec = {}
    trainer: dict[str, Any] = {}
    asked: Asked | None = None
    twins: dict[str, list[str]] = {}
    search: Tuning | None = None
    changed: bool = True
    exact: bool = False
    doubts: list[Doubt] = []
    other_branches: dict[str, list[str]] = {}
    machine: dict[str, str] = {}
    quality: dict[str, Quality] = {}
    reference_seeds: list[int] = []
    retrain_levels: dict[str, float] = {}
    absent: dict[str, str] = {}

    @property
    def retrained(self) -> bool:
        """Whether the model was trained anew, with nothing chosen by the forgotten rows."""
        return self.exact or bool(self.doubts)

    @property
    def wrecked(self) -> bool:
        """Whatever `Retrain` gives is what the retained rows allow."""
        plain = self.method.get("class_path", "").endswith(".Retrain")
        return not plain and any(one.wrecked for one in self.quality.values())

    @property
    def chosen(self) -> bool:
        """Whether the monitor rows may have chosen the epoch or the settings."""
        return not self.retrained and (bool(self.tuning) or self.stop_reason != RAN_TO_END)

    @property
    def data_paths(self) -> list[str]:
        """The data's options that may be paths. Nothing is imported to find out which are."""
        options = self.recipe["data"]["init_args"].values()
        each = (one for value in options for one in (value if isinstance(value, list) else [value]))
        return [one for one in each if isinstance(one, str)]

    @property
    def root(self) -> str:
        """The hash of the model before any request, which all its descendants share."""
        return self.lineage[0].weights if self.lineage else self.weights or self.identity

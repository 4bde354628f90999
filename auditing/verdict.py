"""The verdict of the tests, with its reasons in plain sentences."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from .criteria import MORE, RETRAIN, PassCriteria, cleared, harm_to, unsettled
from .findings import PERSON, Findings
from .trace import Trace

Verdict = Literal["exact", "consistent", "residual", "inconclusive"]
# In standard errors.
NEARLY_ACCUSED = 2.5
MOST_NAMED, MOST_LISTED = 5, 100


@dataclass(frozen=True)
class TestResult:
    """One line of a report's table of tests.

    Attributes:
        share: The gap as a share of the original's, if this test catches the original.
        accuses: Whether it differs by more than another way of training may explain.
    """

    name: str
    title: str
    value: float
    retrain: float
    gap: float
    interval: tuple[float, float]
    error: float
    p: float
    margin: float | None
    differs: bool
    within_margin: bool
    share: float | None = None
    accuses: bool = False


@dataclass(frozen=True)
class Judgement:
    """`exposed` names the people, or records, that stand out on their own."""

    verdict: Verdict
    reasons: list[str]
    tests: list[TestResult]
    trace: Trace | None = None
    exposed: list[str] = field(default_factory=list)

    @property
    def needs_references(self) -> bool:
        return self.verdict == "inconclusive" and MORE in self.reasons[0]

    def objected(self, verdict: Verdict, reason: str) -> "Judgement":
        """At best `verdict`, with this reason first."""
        others = self.reasons if self.verdict != "consistent" else []
        worse: Verdict = "residual" if self.verdict == "residual" else verdict
        return replace(self, verdict=worse, reasons=[reason, *others])


def decide(
    found: Findings,
    metrics: Mapping[str, float],
    criteria: PassCriteria,
    accusing: bool = True,
    known: bool = False,
) -> Judgement:
    """`metrics` has the model's own quality. Unless `accusing`, a gap is only a gap.

    If the model is `known` to come from the recipe and a method alone, no gap is excused.
    """
    excused = criteria.original.allowances() if criteria.original and not known else {}
    differing, accusers = found.flagged(), found.flagged(excused)

    def judgement(verdict: Verdict, reasons: list[str]) -> Judgement:
        table = _table(found, criteria, accusers)
        return Judgement(verdict, reasons, table, found.trace, found.exposed[:MOST_LISTED])

    harm = harm_to(metrics, criteria)
    if accusers:
        gaps = [_residual(found, name, criteria, accusing) for name in accusers]
        return judgement("residual", gaps + harm)
    doubts = harm + criteria.obstacles
    if differing:
        doubts.append(_excused(found, differing[0], excused, criteria.more))
    if doubts := doubts or unsettled(found, criteria):
        return judgement("inconclusive", doubts)
    return judgement("consistent", cleared(found, criteria))


def _excused(found: Findings, name: str, allowances: dict[str, float], more: str) -> str:
    beyond = (
        (abs(found.results[n].gap) - most) / found.results[n].error
        for n, most in allowances.items()
        if n in found.results
    )
    return (
        f"It differs from the references: {_figures(found, name, 'for them')}. A model that never "
        "saw the rows, and was merely trained another way, can differ as much. "
        + (more if max(beyond) > NEARLY_ACCUSED else RETRAIN)
    )


def _table(found: Findings, criteria: PassCriteria, accusers: list[str]) -> list[TestResult]:
    original, adjusted, table = criteria.original, found.adjusted(), []
    scales = {name: original.results[name].gap for name in original.flagged()} if original else {}
    for name, result in found.results.items():
        test, margin = found.tests[name], criteria.margin if found.tests[name].bounded else None
        share = result.gap / scales[name] if name in scales else None
        if test.z_score:
            # Each z score has its own model's noise for a unit, so their ratio is no share.
            share = found.trace.share if found.trace and name == "trace" else None
        table.append(
            TestResult(
                name,
                test.title + " (z score)" * test.z_score,
                result.value,
                result.reference_mean,
                result.gap,
                result.interval,
                result.error,
                adjusted[name],
                margin,
                differs=adjusted[name] < found.alpha,
                within_margin=margin is not None and result.p_outside(margin) < found.alpha,
                share=share,
                accuses=name in accusers,
            )
        )
    return table


def _figures(found: Findings, name: str, against: str) -> str:
    result, title = found.results[name], found.tests[name].title
    if found.tests[name].z_score:
        side = "above" if result.gap > 0 else "below"
        return f"{title} lies {abs(result.gap):.1f} standard errors {side} the references'"
    return f"{title} is {result.value:.3f}, against {result.reference_mean:.3f} {against}"


def _residual(found: Findings, name: str, criteria: PassCriteria, accusing: bool) -> str:
    result = found.results[name]
    against = "for a model that never saw the data" if result.blind else "for retraining"
    direction = (
        "Something is retained" if result.gap > 0 else "It is over-forgotten, which also shows"
    )
    if not found.tests[name].directed:
        direction = "The forgotten rows stand out"
    if name == PERSON and criteria.unit == "person":
        named, rest = found.exposed[:MOST_NAMED], len(found.exposed) - MOST_NAMED
        direction = f"The rows of {', '.join(named)}{f' and {rest} more' * (rest > 0)} stand out"
    if not accusing:
        direction, against = "It differs", "by chance" if result.blind else "for the references"
    margin = criteria.margin if found.tests[name].bounded else None
    small = margin is not None and max(map(abs, result.interval)) < margin
    below = f", a real gap though below the margin of {margin}" * small
    return f"{direction}: {_figures(found, name, against)}{below}."

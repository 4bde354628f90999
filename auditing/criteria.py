"""What a model must meet to be called consistent, and in words what it lacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .comparison import MIN_REFERENCES
from .findings import UNSIGNED, Findings
from .trace import NO_SIGNAL, QUARTER

COLLAPSE = 0.5
USELESS_BOUND = 0.95
# In standard errors.
CLEARLY_BELOW = 3
MORE = "More references may settle it"
RETRAIN = "A retrain settles it, with the verdict exact."


@dataclass(frozen=True)
class PassCriteria:
    """For one request.

    Attributes:
        utility: For each measure of quality, the retrains' mean and how far from it passes.
        margin: If given, each bounded test's gap must be shown to lie within it too.
        obstacles: Why no model can be called consistent in this audit.
        unit: What the findings' names stand for.
        more: The advice where more references would narrow a result.
    """

    utility: Mapping[str, tuple[float, float]]
    references: int
    original: Findings | None = None
    margin: float | None = None
    obstacles: list[str] = field(default_factory=list)
    unit: Literal["person", "record"] = "record"
    more: str = f"{MORE}."

    @classmethod
    def of(
        cls,
        controls: Mapping[str, Findings],
        references: int,
        utility: Mapping[str, tuple[float, float]],
        margin: float | None = None,
        unit: Literal["person", "record"] = "record",
        more: str = f"{MORE}.",
    ) -> "PassCriteria":
        original, obstacles = controls.get("original"), []
        if references < MIN_REFERENCES:
            obstacles.append(
                f"A verdict of consistent needs {MIN_REFERENCES} or more retrained references; "
                f"this audit has {references}. Use --references 6."
            )
        elif original is None:
            obstacles.append(
                "The original is gone, so nothing shows that these tests could catch it."
            )
        elif original.trace is None or not original.flagged():
            obstacles.append(_no_signal(original, unit, more))
        elif fooled := [name for name, found in controls.items() if not found.flagged()]:
            obstacles.append(f"The audit failed to catch a known fake: {', '.join(fooled)}. {more}")
        return cls(utility, references, original, margin, obstacles, unit, more)


def harm_to(metrics: Mapping[str, float], criteria: PassCriteria) -> list[str]:
    if "accuracy/test" not in metrics:
        return [
            "Its test accuracy could not be measured: it has no finite outputs on held-out rows."
        ]
    for name, (mean, tolerance) in criteria.utility.items():
        own = metrics.get(f"{name}/test", 0.0)
        if abs(own - mean) > tolerance:
            figures = f"its test {name.replace('_', ' ')} is {own:.3f}, against {mean:.3f}"
            how = "It is worse than a retrain" if own < mean else "It is better than a retrain"
            how = "The model has collapsed" if own < COLLAPSE * mean else how
            return [f"{how}: {figures}." + " Was it trained by another recipe?" * (own > mean)]
    return []


def unsettled(found: Findings, criteria: PassCriteria) -> list[str]:
    """For a model that no test objects to."""
    assert criteria.original is not None
    unmeasured = [
        f"There is no figure for {found.tests[name].title}: {why}."
        for name, why in found.missing.items()
        if name in criteria.original.results
    ]
    return unmeasured or _wide_trace(found, criteria) + _wide_gaps(found, criteria)


def cleared(found: Findings, criteria: PassCriteria) -> list[str]:
    assert found.trace is not None
    assert criteria.original is not None
    first = "Its trace is shown to be within a quarter of the original's"
    if max(found.trace.high, -found.trace.low) > QUARTER:
        first += ", by one-sided 95% bounds, which are nearer than the interval's"
    first += f". Each gap is within the margin of {criteria.margin}." if criteria.margin else "."
    if (people := criteria.original.people) and (faint := (people.p >= found.alpha).sum()):
        who = "people" if criteria.unit == "person" else "records"
        first += (
            f" That is for the request as a whole: {faint:,} of the {len(people.p):,} {who} left "
            "too faint a mark to be noticed if they alone had been kept."
        ) * (len(people.p) > 1)
    quality = " and ".join(name.replace("_", " ") for name in criteria.utility)
    return [
        first,
        f"None of {len(found.results)} tests tells it from a retrain, yet they catch the original. "
        f"It matches the retrains in {quality}.",
    ]


def _no_signal(original: Findings, unit: str, more: str) -> str:
    if (why := original.missing.get("share", NO_SIGNAL)) != NO_SIGNAL:
        return f"The trace cannot be measured: {why}."
    shown = (
        "too little of these rows to measure" if original.flagged() else "no signal of these rows"
    )
    text = f"Even the original model shows {shown}, so no test can show that they were forgotten."
    if original.advantage is None:
        return f"{text} {more}"
    if original.advantage > USELESS_BOUND:
        return f"{text} They give no useful bound on an attacker's advantage either. {RETRAIN}"
    return (
        f"{text} An attacker who guesses from its margins whether one such {unit} was trained on "
        f"has an advantage of at most {original.advantage:.0%} over chance, on average. {RETRAIN}"
    )


def _wide_trace(found: Findings, criteria: PassCriteria) -> list[str]:
    if found.trace is None:
        return [f"The trace cannot be measured: {found.missing['share']}."]
    if found.trace.p_outside < found.alpha:
        return _cancelling(found, criteria.original) + _large_shares(found, criteria)
    remedy = f"These rows left too faint a mark for more references to show that. {RETRAIN}"
    return [
        f"The trace lies between {found.trace.low:.0%} and {found.trace.high:.0%}, which does not "
        "show it to be within a quarter. "
        + (criteria.more if found.trace.can_narrow(criteria.references) else remedy)
    ]


def _cancelling(found: Findings, original: Findings | None) -> list[str]:
    """Without its sign, the trace of a model that kept half the rows would be the original's."""
    if original is None or UNSIGNED not in found.results:
        return []
    if original.results[UNSIGNED].gap - found.results[UNSIGNED].gap > CLEARLY_BELOW:
        return []
    return [
        "Rows that it keeps and rows that it over-forgets could cancel in the trace, and each left "
        f"too faint a mark to rule that out. {RETRAIN}"
    ]


def _large_shares(found: Findings, criteria: PassCriteria) -> list[str]:
    """One test may hold much of what the original shows, too noisily to accuse."""
    assert criteria.original is not None
    reasons = []
    for name in criteria.original.flagged():
        test, own, whole = found.tests[name], found.results[name], criteria.original.results[name]
        if test.most_share and whole.gap > 0 and own.gap > test.most_share * whole.gap:
            near = own.gap - own.error < test.most_share * whole.gap
            reasons.append(
                f"The gap in {test.title} is {own.gap / whole.gap:.0%} of the original's. That may "
                f"be noise, but is too much to pass. {criteria.more if near else RETRAIN}"
            )
    return reasons


def _wide_gaps(found: Findings, criteria: PassCriteria) -> list[str]:
    if (margin := criteria.margin) is None:
        return []
    bounded = {name: test.title for name, test in found.tests.items() if test.bounded}
    missing = [
        f"There is no figure for {bounded[n]}: {why}."
        for n, why in found.missing.items()
        if n in bounded
    ]
    wide = {
        bounded[n]: one
        for n, one in found.results.items()
        if n in bounded and one.p_outside(margin) >= found.alpha
    }
    helps = not missing and all(one.seeds_dominate for one in wide.values())
    remedy = criteria.more if helps else "The rows are too few for so narrow a --margin."
    return missing + [
        f"The gap in {title} lies between {one.interval[0]:+.3f} and {one.interval[1]:+.3f}, which "
        f"does not show it to be within ±{margin:.3g}. {remedy}"
        for title, one in wide.items()
    ]

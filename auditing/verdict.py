"""The verdict of the tests, with its reasons in plain sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from .arrays import Undefined
from .comparison import MIN_REFERENCES, Comparison, NullDistribution, holm
from .eval_set import Outputs
from .evidence import Test

Verdict = Literal["exact", "consistent", "residual", "inconclusive"]
ALPHA = 0.05
TOLERANCE = 0.05
COLLAPSE = 0.5


@dataclass(frozen=True)
class Findings:
    """One model's result in every test."""

    tests: dict[str, Test]
    results: dict[str, Comparison]
    adjusted: dict[str, float]
    missing: dict[str, str]

    @classmethod
    def of(cls, outputs: Outputs, tests: Sequence[Test], null: NullDistribution) -> "Findings":
        results, missing = {}, {}
        for test in tests:
            try:
                results[test.name] = null.compare(test, outputs)
            except Undefined as reason:
                missing[test.name] = str(reason)
        adjusted = holm([result.p_different for result in results.values()])
        named = {test.name: test for test in tests}
        return cls(named, results, dict(zip(results, adjusted, strict=True)), missing)

    @property
    def flagged(self) -> list[str]:
        """The tests that tell this model from a retrain, the clearest first."""
        found = [name for name, p in self.adjusted.items() if p < ALPHA]
        return sorted(
            found, key=lambda name: -abs(self.results[name].gap) / self.results[name].error
        )


@dataclass(frozen=True)
class PassCriteria:
    """What a model must meet to be called consistent, for one request.

    Attributes:
        tolerances: For each bounded test, the largest gap that passes.
        utility: For each measure of quality, the retrains' mean and how far from it passes.
        obstacles: Why no model can be called consistent in this audit.
    """

    tolerances: dict[str, float]
    utility: Mapping[str, tuple[float, float]]
    obstacles: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        tests: Sequence[Test],
        controls: Mapping[str, Findings],
        references: int,
        utility: Mapping[str, tuple[float, float]],
        tolerance: float = TOLERANCE,
    ) -> "PassCriteria":
        tolerances = {test.name: tolerance for test in tests if test.bounded}
        if references < MIN_REFERENCES:
            need = f"A verdict of consistent needs {MIN_REFERENCES} or more retrained references"
            return cls(
                tolerances, utility, [f"{need}; this audit has {references}. Use --references 6."]
            )
        if "original" not in controls:
            why = "The original is gone, so nothing shows that these tests could catch it."
            return cls(tolerances, utility, [why])
        original, obstacles = controls["original"], []
        for family in dict.fromkeys(test.family for test in tests if test.family):
            exposing = [name for name in original.flagged if original.tests[name].family == family]
            if exposing:
                # Where the original's own gap is small, the margin alone would let it pass.
                tolerances[exposing[0]] = min(tolerance, abs(original.results[exposing[0]].gap) / 2)
            else:
                found = f"escapes {family}" if original.flagged else "shows no signal"
                obstacles.append(
                    f"Even the original model {found}, so passing means too little. More "
                    "forgotten and held-out rows, or more references, may settle it."
                )
        if fooled := [
            name for name, found in controls.items() if not found.flagged and not obstacles
        ]:
            obstacles.append(f"The audit failed to catch a known fake: {', '.join(fooled)}.")
        return cls(tolerances, utility, obstacles)


@dataclass(frozen=True)
class TestResult:
    """One line of a report's table of tests. `margin` is the tolerance, if the test has one."""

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


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reasons: list[str]
    tests: list[TestResult]

    def objected(self, verdict: Verdict, reason: str) -> "Judgement":
        """At best `verdict`, with this reason first."""
        others = self.reasons if self.verdict != "consistent" else []
        worse: Verdict = "residual" if self.verdict == "residual" else verdict
        return Judgement(worse, [reason, *others], self.tests)


def decide(
    found: Findings, metrics: Mapping[str, float], criteria: PassCriteria, accusing: bool = True
) -> Judgement:
    """`metrics` has the model's own quality. Unless `accusing`, a gap is only a gap."""
    harm, tolerances, table = _harm(metrics, criteria), criteria.tolerances, _table(found, criteria)
    if found.flagged:
        gaps = [_residual(found, n, tolerances.get(n, TOLERANCE), accusing) for n in found.flagged]
        return Judgement("residual", gaps + harm, table)
    if doubts := harm + (criteria.obstacles or _unsettled(found, tolerances)):
        return Judgement("inconclusive", doubts, table)
    quality = " and ".join(name.replace("_", " ") for name in criteria.utility)
    reasons = [
        f"None of {len(found.results)} tests tells it from a retrain, yet they catch the original.",
        f"Each of {len(tolerances)} gaps is shown to be within its margin, and it matches the "
        f"retrains in {quality}.",
    ]
    return Judgement("consistent", reasons, table)


def _table(found: Findings, criteria: PassCriteria) -> list[TestResult]:
    return [
        TestResult(
            name,
            found.tests[name].title,
            result.value,
            result.reference_mean,
            result.gap,
            result.interval,
            result.error,
            found.adjusted[name],
            criteria.tolerances.get(name),
            differs=name in found.flagged,
            within_margin=result.p_outside(criteria.tolerances.get(name, TOLERANCE)) < ALPHA,
        )
        for name, result in found.results.items()
    ]


def _harm(metrics: Mapping[str, float], criteria: PassCriteria) -> list[str]:
    if "accuracy/test" not in metrics:
        return ["Its test accuracy could not be measured."]
    for name, (mean, tolerance) in criteria.utility.items():
        own = metrics.get(f"{name}/test", 0.0)
        if abs(own - mean) > tolerance:
            figures = f"its test {name.replace('_', ' ')} is {own:.3f}, against {mean:.3f}"
            how = "It is worse than a retrain" if own < mean else "It is better than a retrain"
            return [f"{'The model has collapsed' if own < COLLAPSE * mean else how}: {figures}."]
    return []


def _residual(found: Findings, name: str, tolerance: float, accusing: bool) -> str:
    result, title = found.results[name], found.tests[name].title
    against = "for retraining" if result.references else "for a model that never saw the data"
    direction = (
        "Something is retained" if result.gap > 0 else "It is over-forgotten, which also shows"
    )
    if not found.tests[name].directed:
        direction = "The forgotten rows stand out"
    if not accusing:
        direction = "It differs"
        against = "for the references" if result.references else "by chance"
    small = max(map(abs, result.interval)) < tolerance
    return (
        f"{direction}: {title} is {result.value:.3f}, against {result.reference_mean:.3f} {against}"
        f"{f', a real gap though below the margin of {tolerance:.3g}' if small else ''}."
    )


def _unsettled(found: Findings, tolerances: dict[str, float]) -> list[str]:
    reasons = []
    for name, tolerance in tolerances.items():
        title = found.tests[name].title
        if name in found.missing:
            reasons.append(f"There is no figure for {title}: {found.missing[name]}.")
        elif (result := found.results[name]).p_outside(tolerance) >= ALPHA:
            low, high = result.interval
            if result.sample_variance >= result.seed_variance:
                remedy = "More forgotten and held-out rows would narrow it"
            else:
                remedy = "Retrains differ among themselves here, so more references would narrow it"
            reasons.append(
                f"The gap in {title} lies between {low:+.3f} and {high:+.3f}, which does not show "
                f"it to be within ±{tolerance:.3g}. {remedy}."
            )
    return reasons

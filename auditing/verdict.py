"""The three-way verdict, with its reasons in plain sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .arrays import Undefined
from .comparison import MIN_REFERENCES, Comparison, NullDistribution, holm
from .eval_set import Outputs
from .evidence import Test

Verdict = Literal["consistent", "residual", "inconclusive"]
ALPHA = 0.05
TOLERANCE = 0.05
UTILITY_TOLERANCE = 0.02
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
        accuracy: The retrains' mean test accuracy.
        obstacles: Why no model can be called consistent in this audit.
    """

    tolerances: dict[str, float]
    accuracy: float | None
    obstacles: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        tests: Sequence[Test],
        controls: Mapping[str, Findings],
        references: int,
        accuracy: float | None,
        tolerance: float = TOLERANCE,
    ) -> "PassCriteria":
        tolerances = {test.name: tolerance for test in tests if test.bounded}
        if references < MIN_REFERENCES:
            need = f"A verdict of consistent needs {MIN_REFERENCES} or more retrained references"
            return cls(
                tolerances, accuracy, [f"{need}; this audit has {references}. Use --references 6."]
            )
        if "original" not in controls:
            why = "The original is gone, so nothing shows that these tests could catch it."
            return cls(tolerances, accuracy, [why])
        original, obstacles = controls["original"], []
        for family in dict.fromkeys(test.family for test in tests if test.family):
            exposing = [name for name in original.flagged if original.tests[name].family == family]
            if exposing:
                # Where the original's own gap is small, the margin alone would let it pass.
                tolerances[exposing[0]] = min(tolerance, abs(original.results[exposing[0]].gap) / 2)
            else:
                found = f"is caught, but not by {family}" if original.flagged else "shows no signal"
                obstacles.append(
                    f"Even the original model {found}, so passing means too little. More "
                    "forgotten and held-out rows, or more references, may settle it."
                )
        if fooled := [
            name for name, found in controls.items() if not found.flagged and not obstacles
        ]:
            obstacles.append(f"The audit failed to catch a known fake: {', '.join(fooled)}.")
        return cls(tolerances, accuracy, obstacles)


def decide(
    found: Findings, accuracy: float | None, criteria: PassCriteria, accusing: bool = True
) -> tuple[Verdict, list[str]]:
    """`accuracy` is the model's own test accuracy. Unless `accusing`, a gap is only a gap."""
    harm = _harm(accuracy, criteria.accuracy)
    if found.flagged:
        tolerances = criteria.tolerances
        return "residual", [
            _residual(found, n, tolerances.get(n, TOLERANCE), accusing) for n in found.flagged
        ] + harm
    doubts = harm + (criteria.obstacles or _unsettled(found, criteria.tolerances))
    if doubts:
        return "inconclusive", doubts
    return "consistent", [
        f"None of {len(found.results)} tests tells it from a retrain, yet they catch the original.",
        f"Each of {len(criteria.tolerances)} gaps is shown to be within its margin, and its test "
        f"accuracy is within {UTILITY_TOLERANCE:g} of the retrains'.",
    ]


def object_to(entry: dict[str, Any], verdict: str, reason: str) -> None:
    """Lower an entry's verdict to at most `verdict`, and put the reason first."""
    entry["reasons"] = [reason, *(entry["reasons"] if entry["verdict"] != "consistent" else ())]
    entry["verdict"] = "residual" if entry["verdict"] == "residual" else verdict


def table_of(found: Findings, criteria: PassCriteria) -> list[dict[str, Any]]:
    """The findings as plain values."""
    return [
        {
            "name": name,
            "title": found.tests[name].title,
            "value": result.value,
            "retrain": result.reference_mean,
            "gap": result.gap,
            "interval": list(result.interval),
            "error": result.error,
            "p": found.adjusted[name],
            "margin": criteria.tolerances.get(name),
            "differs": name in found.flagged,
            "within_margin": result.p_outside(criteria.tolerances.get(name, TOLERANCE)) < ALPHA,
        }
        for name, result in found.results.items()
    ]


def _harm(accuracy: float | None, level: float | None) -> list[str]:
    if accuracy is None:
        return ["Its test accuracy could not be measured."]
    if level is None or abs(accuracy - level) <= UTILITY_TOLERANCE:
        return []
    figures = f"its test accuracy is {accuracy:.3f}, against {level:.3f} for retraining"
    if accuracy < COLLAPSE * level:
        return [f"The model has collapsed: {figures}."]
    return [f"It is {'less' if accuracy < level else 'more'} accurate than a retrain: {figures}."]


def _residual(found: Findings, name: str, tolerance: float, accusing: bool) -> str:
    result, title = found.results[name], found.tests[name].title
    against = "for retraining" if result.references else "for a model that never saw the data"
    direction = (
        "Something is retained" if result.gap > 0 else "It is over-forgotten, which also shows"
    )
    if not found.tests[name].directed:
        direction = "The forgotten rows stand out"
    if not accusing:
        direction, against = (
            "It differs",
            "for the references" if result.references else "by chance",
        )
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

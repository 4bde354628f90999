"""One model's result in every test."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

from .arrays import Undefined
from .comparison import Comparison, NullDistribution, holm
from .eval_set import Outputs
from .evidence import Test
from .matched_filter import in_errors
from .trace import People, RecordTrace, Trace, trace_of

ALPHA = 0.05
PERSON, UNSIGNED = "trace/person", "trace/unsigned"


# The matched filter measures these.
_z_test = partial(Test, measure=NotImplemented, bounded=False, z_score=True)
FILTER_TESTS = (
    _z_test("trace", "the trace", weight=10),
    _z_test(PERSON, "the trace of the most exposed person or record", weight=12),
    _z_test(UNSIGNED, "the trace without its sign", weight=3, directed=False),
    _z_test("trace/relearned", "the trace after retraining briefly", weight=3),
)


@dataclass(frozen=True)
class Findings:
    """`missing` has the reason for each test without a result, and under "share" for no `trace`.

    Attributes:
        alpha: The error rate for all tests together.
        advantage: For records, the most that an attacker can gain from this model's margins.
    """

    tests: dict[str, Test]
    results: dict[str, Comparison]
    missing: dict[str, str] = field(default_factory=dict)
    trace: Trace | None = None
    people: People | None = None
    advantage: float | None = None
    alpha: float = ALPHA

    @classmethod
    def of(
        cls,
        outputs: Outputs,
        original: Outputs | None,
        tests: Sequence[Test],
        null: NullDistribution,
        alpha: float = ALPHA,
    ) -> "Findings":
        eval_set, retrains = null.eval_set, null.retrains
        null = NullDistribution(eval_set, outputs.peers) if outputs.peers else null
        records = cache(partial(RecordTrace, eval_set, outputs, retrains))
        people = cache(
            lambda: (records(everyone=True) if outputs.chosen else records()).people(original)
        )

        def total(found: RecordTrace) -> Comparison:
            return in_errors(found.filter.total(found.own))

        steps: list[Callable[[], Comparison]] = [
            lambda: total(records()),
            lambda: people().most_extreme(),
            lambda: in_errors(records().filter.unsigned(records().own)),
            lambda: total(records(relearned=True)),
        ]
        pairs = [] if eval_set.classes else list(zip(FILTER_TESTS, steps, strict=True))
        pairs += [(test, partial(null.compare, test, outputs)) for test in tests]
        found = cls({test.name: test for test, _ in pairs}, {}, alpha=alpha)
        for test, compare in pairs:
            try:
                found.results[test.name] = compare()
            except Undefined as reason:
                found.missing[test.name] = str(reason)
        try:
            found = replace(found, trace=trace_of(eval_set, outputs, original, retrains))
        except Undefined as reason:
            found.missing["share"] = str(reason)
        if PERSON in found.results:
            found = replace(found, people=people().corrected(found.adjusted()[PERSON]))
            with suppress(Undefined):
                found = replace(found, advantage=records().filter.advantage(records().own))
        return found

    def adjusted(self, allowances: dict[str, float] | None = None) -> dict[str, float]:
        """Each test's p-value for a gap beyond its allowance, after Holm's correction."""
        raw = [one.p_beyond((allowances or {}).get(name, 0)) for name, one in self.results.items()]
        weights = [self.tests[name].weight for name in self.results]
        return dict(zip(self.results, holm(raw, weights), strict=True))

    def flagged(self, allowances: dict[str, float] | None = None) -> list[str]:
        """The tests that tell this model from a retrain, the clearest first."""
        found = [name for name, p in self.adjusted(allowances).items() if p < self.alpha]
        return sorted(found, key=lambda n: -abs(self.results[n].gap) / self.results[n].error)

    def allowances(self) -> dict[str, float]:
        """Of the original's findings: the gaps that another way of training may explain.

        A gap that even the original lacks is no trace at any size.
        """
        flagged = self.flagged()
        return {
            name: share * abs(one.gap) if name in flagged else float("inf")
            for name, one in self.results.items()
            if (share := self.tests[name].allowance)
        }

    @property
    def exposed(self) -> list[str]:
        """The people, or records, that stand out on their own: the clearest first."""
        if self.people is None:
            return []
        order = (-abs(self.people.z)).argsort()
        return self.people.names[order[self.people.p[order] < self.alpha]].tolist()

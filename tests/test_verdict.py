from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vestige.auditing import evidence
from vestige.auditing.comparison import Comparison, holm
from vestige.auditing.criteria import PassCriteria
from vestige.auditing.findings import Findings
from vestige.auditing.regime import mirage_reading
from vestige.auditing.trace import Trace
from vestige.auditing.verdict import decide
from vestige.core.errors import InputError
from vestige.evaluation.looks import looks

RETRAINS = [0.50, 0.51, 0.49, 0.52, 0.48]


def findings(value, retrains=RETRAINS, noise=1e-4, trace=(0, 0.05), **options):
    test = evidence.Test("t", "the test", None, **options)
    result = Comparison.of(value, retrains, noise, 10**9)
    trace = trace and Trace(
        trace[0], trace[0] - 2 * trace[1], trace[0] + 2 * trace[1], trace[1], 99
    )
    return Findings({"t": test}, {"t": result}, trace=trace, advantage=0.31)


def verdict(value, original=0.9, accuracy=0.8, references=5, margin=0.05, known=False, **options):
    controls = {"original": findings(original, **options)}
    criteria = PassCriteria.of(controls, references, {"accuracy": (0.8, 0.02)}, margin)
    judged = decide(findings(value, **options), {"accuracy/test": accuracy}, criteria, True, known)
    return judged.verdict, " ".join(judged.reasons)


def test_known_values():
    high, close, between = (findings(value).results["t"] for value in (0.60, 0.505, 0.53))
    assert (high.error, high.freedom) == pytest.approx((0.02, 7.111), abs=1e-3)
    assert high.p_different == pytest.approx(0.001494, abs=1e-6)
    assert close.p_outside(0.05) == pytest.approx(0.029308, abs=1e-6)
    assert (between.p_different, between.p_outside(0.05)) == pytest.approx(
        (0.1766, 0.1751), abs=1e-4
    )
    assert [verdict(v)[0] for v in (0.60, 0.505, 0.53)] == [
        "residual",
        "consistent",
        "inconclusive",
    ]
    assert holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])
    assert holm([0.01, 0.04, 0.03], [1, 8, 1]) == pytest.approx([0.05, 0.05, 0.05])
    assert holm([0.01, 0.008, 0.03], [1, 8, 1]) == pytest.approx([0.02, 0.01, 0.03])


@pytest.mark.parametrize(("count", "width"), [(3, 4.97), (6, 2.78), (8, 2.51)])
def test_the_interval_is_a_prediction_interval(count, width):
    values = np.arange(count) / np.arange(count).std(ddof=1)
    assert Comparison.of(values.mean(), values, 0, 10**6).interval[1] == pytest.approx(
        width, abs=0.01
    )


def test_false_alarms_stay_at_five_per_cent_when_seeds_shift_everything():
    draws = np.random.default_rng(0).normal(0.5, 0.03, size=(2000, 7))
    alarms = [Comparison.of(d[0], d[1:], 1e-6, 10**6).p_different < 0.05 for d in draws]
    assert np.mean(alarms) == pytest.approx(0.05, abs=0.012)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_lies_between_the_raw_values_and_bonferroni(raw):
    adjusted = np.array(holm(raw))
    assert (adjusted >= raw).all()
    assert (adjusted <= np.minimum(1, np.array(raw) * len(raw))).all()
    assert (np.diff(adjusted[np.argsort(raw)]) >= 0).all()


@pytest.mark.parametrize(
    ("options", "expected", "reason"),
    [
        ({"value": 0.4}, "residual", "over-forgotten"),
        (
            {"value": 0.5, "original": 0.52},
            "inconclusive",
            "Even the original model shows no signal",
        ),
        ({"value": 0.5, "references": 2}, "inconclusive", "--references 6"),
        ({"value": 0.5, "accuracy": 0.1}, "inconclusive", "collapsed"),
        ({"value": 0.5, "accuracy": 0.77}, "inconclusive", "worse than a retrain"),
        ({"value": 0.5, "noise": 0.003}, "inconclusive", "too few for so narrow a --margin"),
        ({"value": 0.5, "noise": 0.003, "margin": None}, "consistent", "within a quarter"),
        ({"value": 0.5, "trace": None}, "inconclusive", "advantage of at most 31%"),
        ({"value": 0.5, "trace": (0.1, 0.11)}, "inconclusive", "More references"),
        ({"value": 0.5, "trace": (-0.1, 0.3)}, "inconclusive", "A retrain settles it"),
        ({"value": 0.62, "allowance": 0.25}, "inconclusive", "merely trained another way"),
        ({"value": 0.62, "allowance": 0.25, "known": True}, "residual", "retained"),
        (
            {"value": 0.54, "original": 0.6, "most_share": 0.25, "margin": None},
            "inconclusive",
            "40%",
        ),
        ({"value": 0.7, "allowance": 0.25}, "residual", "retained"),
        ({"value": 0.3, "allowance": 0.25}, "residual", "over-forgotten"),
        ({"value": 0.8, "allowance": 0.25, "original": 0.5}, "inconclusive", "another way"),
        ({"value": 0.5, "retrains": [0.45, 0.5, 0.55]}, "inconclusive", "More references"),
    ],
)
def test_each_reason_says_what_would_settle_it(options, expected, reason):
    name, reasons = verdict(**options)
    assert name == expected
    assert reason in reasons
    assert "more forgotten" not in reasons.lower()


def test_a_model_cannot_pass_by_breaking_a_test():
    criteria = PassCriteria.of({"original": findings(0.9)}, 6, {})
    broken = replace(findings(0.5), results={}, missing={"t": "its outputs are not finite"})
    assert decide(broken, {"accuracy/test": 1}, criteria).verdict == "inconclusive"


@given(st.integers(6, 1000))
def test_the_looks_of_auto_spend_the_error_rate_once(most):
    counts, rates = zip(*looks("auto", most), strict=True)
    assert (counts[0], counts[-1]) == (6, most)
    assert list(counts) == sorted(set(counts))
    assert sum(rates) == pytest.approx(0.05)


def test_a_budget_below_the_first_look_is_refused():
    with pytest.raises(InputError, match="max_references"):
        looks("auto", 3)
    with pytest.raises(InputError, match="--references auto"):
        looks(6, 12)


@pytest.mark.parametrize(
    ("figures", "regime"),
    [
        ((0.92, 0.918, 0.962), "not forgotten"),
        ((0.779, 0, 0.947), "illusion"),
        ((0.343, 0, 0.699), "collapse"),
        ((0.92, 0, 0.8), "matches retraining"),
    ],
)
def test_mirages_regimes_on_its_covid_figures(figures, regime):
    names = "accuracy/test", "accuracy/forget", "lpr/value"
    own, retrain = (dict(zip(names, v, strict=True)) for v in (figures, (0.928, 0, 0.792)))
    reading = mirage_reading(own, retrain)
    assert reading["regime"] == regime
    assert reading["within_tolerance"] == {"lpr/value": regime == "matches retraining"}

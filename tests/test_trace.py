"""The trace's statistics, on simulated margins and features whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from vestige.auditing import EvalSet, Outputs, Undefined
from vestige.auditing.attacks import without_gaps
from vestige.auditing.comparison import Comparison, NullDistribution
from vestige.auditing.criteria import PassCriteria
from vestige.auditing.findings import Findings
from vestige.auditing.membership import attack_metrics, differencing_metrics
from vestige.auditing.separation import familiarity, separation
from vestige.auditing.trace import Trace, trace_of
from vestige.auditing.verdict import decide


class World:
    """Training lifts a row's margin to about 6. Rows of a person share part of their noise."""

    def __init__(self, seed, count=20, each=1, lift=1.0, noise=1.0, monitored=0, placebos=600):
        self.rng, self.count, self.noise = np.random.default_rng(seed), count, noise
        at = np.arange(count + placebos)
        self.people, self.labels = at // each, at // each % 2
        self.mean = self.rng.normal(1, 3, len(at))
        self.influence = lift * (at < count) * np.maximum(6 - self.mean, 0) * 0.6
        self.eval_set = EvalSet(
            at,
            self.labels,
            at[monitored:count],
            at[:0],
            at[count:],
            at[count:],
            0,
            people=self.people if each > 1 else None,
            monitored=at[:monitored],
            names=self.people.astype(str),
        )
        self.references = [self.model() for _ in range(6)]
        self.original = self.model(1)

    def model(self, share=0.0, style=lambda margins: margins, **options):
        shared = self.rng.normal(size=len(self.people))[self.people]
        noise = self.noise * (0.7 * shared + 0.6 * self.rng.standard_t(8, len(shared)))
        margins = style(self.mean + share * self.influence + noise)
        return Outputs(np.eye(2)[self.labels] * margins[:, None], {}, **options)

    def findings(self, model):
        return Findings.of(
            model, self.original, [], NullDistribution(self.eval_set, self.references)
        )

    def judge(self, model):
        criteria = PassCriteria.of({"original": self.findings(self.original)}, 6, {}, unit="person")
        return decide(self.findings(model), {"accuracy/test": 1}, criteria)

    def trace(self, model):
        return trace_of(self.eval_set, model, self.original, self.references)


@pytest.mark.parametrize(("count", "each"), [(20, 1), (40, 10)])
def test_the_interval_covers_the_true_share(count, each):
    covered = []
    for world in (World(seed, count, each, placebos=400) for seed in range(25)):
        traces = {share: world.trace(world.model(share)) for share in (-0.3, 0, 0.4, 1)}
        covered += [one.low <= share <= one.high for share, one in traces.items()]
    assert 0.9 <= np.mean(covered) < 1
    assert world.trace(world.original).low == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("count", "each"), [(1, 1), (20, 5), (300, 1)])
def test_a_model_that_was_trained_another_way_is_rarely_accused(count, each):
    def shorter(margins):
        # Less sure of all, and far worse on the hard rows, which are those that count most.
        return 0.3 * margins - 0.5 * np.maximum(2 - margins, 0)

    worlds = [World(seed, count, each) for seed in range(15)]
    flagged = [bool(w.findings(w.model(0, shorter)).flagged()) for w in worlds for _ in range(4)]
    assert np.mean(flagged) <= 0.1


def test_twenty_records_clear_a_retrain_and_convict_the_rest():
    world = World(0, lift=1.3)
    verdicts = [world.judge(world.model(share)).verdict for share in (0, 0.4, 1, -0.5)]
    assert verdicts == ["consistent", "residual", "residual", "residual"]


def test_errors_of_opposite_sign_do_not_cancel():
    world = World(1, 200, lift=0.6)
    found = world.judge(world.model(np.resize([1, -1], len(world.mean))))
    assert abs(found.trace.share) < 0.15
    assert found.verdict == "residual"
    assert "without its sign" in " ".join(found.reasons)
    faint = World(1, 4000, lift=0.1, placebos=4000)
    found = faint.judge(faint.model(np.resize([1, -1], len(faint.mean))))
    assert found.verdict == "inconclusive"
    assert "could cancel" in found.reasons[0]


@pytest.mark.parametrize("chosen", [False, True])
def test_one_person_cannot_hide_in_the_average_or_among_the_monitor_rows(chosen):
    world = World(2, 200, 5, lift=1.5, monitored=60)
    model = world.model(world.people == 3, chosen=chosen)
    found, people = world.judge(model), world.findings(model).people
    assert (found.verdict, found.exposed) == ("residual", ["3"])
    assert "The rows of 3 stand out" in found.reasons[0]
    assert found.trace.high < 0.15
    assert people.shares[3] == pytest.approx(1, abs=0.4)


def test_rows_that_chose_the_model_do_not_measure_its_trace():
    world = World(3, 200, monitored=60)
    kept = np.arange(len(world.mean)) >= 60
    assert world.trace(world.model(kept)).share < 0.85
    assert world.trace(world.model(kept, chosen=True)).share == pytest.approx(1, abs=0.12)


def test_a_methods_habit_on_these_rows_is_no_trace_if_it_shows_on_the_references_too():
    world = World(4, 50)
    habit = np.random.default_rng(0).normal(size=len(world.mean)) + world.influence / 2
    alike = [world.model(0, habit.__add__) for _ in range(7)]
    assert world.findings(alike[0]).flagged()
    assert not world.findings(Outputs(alike[0].logits, {}, peers=alike[1:])).flagged()
    assert world.findings(world.model(0.5, habit.__add__, peers=alike[1:])).flagged()


def test_rows_that_move_together_from_seed_to_seed_widen_the_interval():
    def accused(seed):
        world = World(seed, 100)

        def together(margins):
            return margins + (np.arange(len(margins)) < 100) * world.rng.normal()

        world.references = [world.model(0, together) for _ in range(6)]
        return "trace" in world.findings(world.model(0, together)).flagged()

    assert sum(map(accused, range(20))) <= 3


def test_a_learner_without_seed_noise_has_a_trace_too():
    world = World(5, 5, lift=0.01, noise=0)
    assert world.judge(world.model(0)).verdict == "consistent"
    assert world.trace(world.model(0.5)).share == pytest.approx(0.5, abs=0.01)


def test_where_even_the_original_shows_nothing_the_bound_is_given():
    world = World(6, 300, lift=0)
    found = world.judge(world.model())
    assert (found.verdict, found.trace) == ("inconclusive", None)
    assert "Even the original model shows no signal" in found.reasons[0]
    assert world.findings(world.original).advantage < 0.25
    # The ideal attacker's advantage on each row follows from its influence over the noise.
    world = World(6, 300, lift=0.3)
    ideal = np.mean(2 * stats.norm.cdf(world.influence[:300] / 2) - 1)
    assert ideal < world.findings(world.original).advantage < ideal + 0.15


@pytest.mark.parametrize("where", [slice(0, 1), slice(-3, None), slice(-200, None)])
def test_probabilities_of_exactly_0_or_1_do_not_decide_the_trace(where):
    def saturated(margins):
        margins[where] = np.sign(margins[where]) * 69
        return margins

    world = World(9, 40)
    assert world.trace(world.model(1, saturated)).share > 0.4
    world.original = world.model(1, saturated)
    assert world.trace(world.model(1)).share > 0.75


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=30))
def test_closing_gaps_keeps_the_order_and_widens_nothing(margins):
    margins = np.sort(margins)
    gaps = np.diff(without_gaps(margins))
    assert ((gaps >= 0) & (gaps <= np.diff(margins) + 1e-9)).all()


def test_each_models_own_mix_of_the_classes_is_taken_off():
    rng, at = np.random.default_rng(0), np.arange(820)
    labels, own = at % 8, np.eye(8)[at % 8]
    mean = 3 * rng.normal(size=own.shape) + 4 * own
    eval_set = EvalSet(at, labels, at[:20], at[:0], at[20:], at[20:], 0)

    def model(share, change=lambda logits: logits):
        logits = mean + 4 * share * own * (at < 20)[:, None] + 0.3 * rng.normal(size=own.shape)
        return Outputs(change(logits @ (np.eye(8) + rng.normal(0, 0.12, (8, 8)))), {})

    original, references = model(1), [model(0) for _ in range(6)]
    changes = [lambda z: z, lambda z: z / 50, lambda z: np.log(softmax(z, 1).round(3).clip(1e-30))]
    clean, half, rounded = (
        trace_of(eval_set, model(0.5, c), original, references) for c in changes
    )
    assert [clean.share, half.share] == pytest.approx([0.5, 0.5], abs=0.15)
    assert clean.error < 0.05
    assert rounded.p_outside > 0.05


def test_too_few_placebos_give_a_reason_and_no_number():
    world = World(7, 10, 10, placebos=200)
    with pytest.raises(Undefined, match="30 or more people"):
        world.trace(world.model())


@given(st.floats(-3, 3), st.floats(4, 20), st.floats(0.3, 1.3), st.floats(-0.9, 0.9))
def test_fiellers_limits_are_where_the_contrast_becomes_significant(
    top, bottom, error, correlation
):
    def spread(share):
        return np.sqrt(error**2 - 2 * share * correlation * error + share**2)

    own, original = Comparison(top, 0, error, np.inf), Comparison(bottom, 0, 1, np.inf)
    trace = Trace.of(own, original, spread(1))
    scores = [(top - share * bottom) / spread(share) for share in (trace.low, trace.high)]
    assert scores == pytest.approx(stats.norm.ppf([0.975, 0.025]))


def test_two_models_give_away_more_than_the_old_one_alone():
    world = World(8, 300, lift=0.5, noise=0.3, placebos=1000)
    both = differencing_metrics(world.eval_set, world.model(), world.original)
    assert both["differencing/auc"] > 0.9
    assert both["differencing/tpr_at_1pct"] > 0.5
    alone = attack_metrics(world.eval_set, world.original, (), ["loss"])["loss/auc"]
    unforgetful = differencing_metrics(world.eval_set, world.model(1), world.original)
    assert unforgetful["differencing/auc"] == alone < 0.7


@pytest.mark.parametrize(("trained", "unseen"), [(0, 0), (2, 2), (3, 1)])
def test_separation_is_the_distance_between_gaussian_classes(trained, unseen):
    rng, at = np.random.default_rng(0), np.arange(2400)
    labels = (at < 1000).astype(int)
    x = rng.normal(size=(2400, 8))
    x[:, 0] += labels * np.where(at < 400, unseen, trained)
    x *= np.geomspace(0.01, 100, 8)
    eval_set = EvalSet(
        at, labels, at[400:1000], at[1000:], at[:0], at[:400], 400, (1,), learned=2000
    )
    outputs = Outputs(x, {"h": x[:400]}, learned={"h": x[400:]})
    assert separation(eval_set, outputs, "h").value == pytest.approx(trained, abs=0.15)
    assert familiarity(eval_set, outputs, "h").value == pytest.approx(trained - unseen, abs=0.15)

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.neighbors import KNeighborsClassifier

from vestige.auditing import EvalSet, Outputs, Undefined, attacks, legacy, linear_probe_recovery
from vestige.auditing.membership import ATTACKS, attack_metrics, attack_scores
from vestige.auditing.recovery import head_predictions, leace, neighbour_predictions
from vestige.auditing.statistics import auc, combine, mean_of, roc, skill, tpr_at

A = np.array


def near(value):
    return pytest.approx(value, abs=1e-4)


def sides(members, others, labels=None):
    scores, cut = A([*members, *others], float), len(members)
    labels = np.zeros(len(scores), int) if labels is None else A(labels)
    return scores, np.arange(cut), np.arange(cut, len(scores)), labels


def test_signals():
    assert attacks.logit_margin(A([[1000.0, 0, 0]]), A([0])) == near([999.3069])
    logits, labels = np.log([[0.7, 0.2, 0.1]] * 2), A([0, 2])
    margins = attacks.logit_margin(logits, labels)
    assert margins == near([0.847298, -2.197225])
    assert -attacks.log_confidence(margins) == near([0.356675, 2.302585])
    assert attacks.entropy(logits) == near([0.801819] * 2)
    assert attacks.modified_entropy(logits, labels) == near([0.162167, 2.959736])
    assert attacks.normal_scores(A([1, 2, 3, 4]))[2] == near(0.3186)


def test_lira_and_u_lira():
    inside, out, own = A([[4.0], [6]]), A([[0.0], [2]]), A([4.0])
    assert attacks.lira_online(own, inside, out) == near([2.0])
    assert attacks.lira_offline(own, out) == near([2.12132])
    assert ndtr(attacks.lira_offline(own, out)) == near([0.98305])
    ratio = attacks.lira_online(A([-2.0]), A([[-3.0], [-1]]), out)
    assert (ratio, expit(ratio)) == (near([2.25]), near([0.904651]))


def test_rmia():
    own, out = (
        np.log(p / (1 - p)) for p in (A([0.9, 0.9, 0.5, 0.2, 0.6]), A([[0.4, 0.9, 0.6, 0.4, 0.1]]))
    )
    ratios = attacks.rmia_log_ratio(own, out)
    assert np.exp(ratios) == near([1.475410, 0.962567, 0.675676, 0.327869, 1.445783])
    assert [attacks.share_beaten(ratios[0], ratios[1:], gamma) for gamma in (1, 2)] == [1, 0.5]


def test_legacy_scores():
    assert legacy.mia_efficacy(A([0.9]), A([0.3]), A([0.95, 0.5, 0.1])) == near(2 / 3)
    retain, test = A([0.1, 0.2]), A([0.8, 0.9])
    assert legacy.entropy_model(retain, test).coef_[0, 0] == pytest.approx(-1.1231, abs=2e-3)
    assert legacy.entropy_score(retain, test, A([0.3, 0.6, 0.7])) == near(1 / 3)
    names = [*legacy.ACCURACIES, "legacy/mia_efficacy"]
    gaps = legacy.gap_metrics(
        dict(zip(names, [0.55, 0.49, 0.52, 0.54], strict=True)), dict.fromkeys(names, 0.5)
    )
    assert gaps == {"legacy/tow": near(0.92169), "legacy/average_gap": near(0.03)}


def test_roc_values():
    case = sides([0.9, 0.8, 0.6, 0.4], [0.7, 0.4, 0.3, 0.1])
    assert auc(*case).value == 0.84375
    assert [tpr_at(*roc(*case), rate) for rate in (0, 0.25)] == [0.5, 0.75]


def test_an_attack_cannot_win_by_reading_the_class():
    scores = [2, 2, 2, 1], [2, 1, 1, 1]
    assert auc(*sides(*scores)).value == 0.75
    by_class = sides(*scores, labels=[0, 0, 0, 1, 0, 1, 1, 1])
    assert auc(*by_class).value == 0.5
    assert np.trapezoid(*roc(*by_class)[::-1]) == near(0.5)
    with pytest.raises(Undefined):
        auc(*sides([1], [2], labels=[0, 1]))


def test_opposite_tails_cancel_in_the_signed_margin_only():
    scores, *rest = sides([-3, -2, 2, 3], [-1, 0, 0, 1])
    assert (auc(scores, *rest).value, auc(np.abs(scores), *rest).value) == (0.5, 1)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(0, 2))
def test_auc_and_roc_agree_with_scikit_learn(seed, classes, digits):
    rng = np.random.default_rng(seed)
    member, labels = np.arange(300) < 120, rng.integers(classes, size=300)
    scores = (rng.normal(size=300) + member / 2 + labels).round(digits)
    case = scores, np.flatnonzero(member), np.flatnonzero(~member)
    each = [roc_auc_score(member[labels == c], scores[labels == c]) for c in range(classes)]
    assert auc(*case, labels).value == pytest.approx(
        np.average(each, weights=np.bincount(labels[member]))
    )
    false, true, _ = roc_curve(member, scores, drop_intermediate=False)
    assert tpr_at(*roc(*case, 0 * labels), 0.1) == pytest.approx(true[false <= 0.1].max())


def test_sampling_noise_equals_a_paired_bootstrap_within_classes():
    rng = np.random.default_rng(0)
    labels, shared = np.arange(400) % 2, rng.normal(size=400) + (np.arange(400) < 160)
    members, others = np.arange(160), np.arange(160, 400)
    a, b = shared + rng.normal(size=400), shared + rng.normal(size=400)
    strata = [side[labels[side] == c] for side in (members, others) for c in (0, 1)]
    draws = []
    for _ in range(1000):
        rows = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in strata])
        first, second = (auc(s[rows], members, others, labels[rows]).value for s in (a, b))
        draws.append(first - second)
    difference = combine([auc(s, members, others, labels) for s in (a, b)], [1, -1])
    assert difference.variance() ** 0.5 == pytest.approx(np.std(draws), rel=0.08)


def test_one_persons_rows_count_as_one_draw():
    values, people = np.random.default_rng(0).random(100).repeat(5), np.arange(500) // 5
    mean = mean_of(values, np.arange(500), np.zeros(500, int))
    assert mean.variance() == pytest.approx(values.var(ddof=1) / 500)
    assert mean.variance(people) == pytest.approx(5 * mean.variance())


def set_and_models(rows, shift, seed=0):
    """Rows differ in difficulty for all models; the first model knows the first half better."""
    rng = np.random.default_rng(seed)
    labels, half = rng.integers(3, size=rows), np.arange(rows // 2)
    ease = 2 * rng.normal(size=rows)
    models = []
    for k in range(7):
        logits = 0.3 * rng.normal(size=(rows, 3))
        logits[np.arange(rows), labels] += ease + shift * (k == 0) * (np.arange(rows) < len(half))
        models.append(Outputs(logits, {}))
    return EvalSet(np.arange(rows), labels, half, half[:0], half[:0], half + len(half), 0), models


def test_calibrated_attacks_find_what_the_loss_attack_misses():
    eval_set, (model, *retrains) = set_and_models(2400, shift=0.7)
    metrics = attack_metrics(eval_set, model, retrains)
    assert 0.55 < metrics["loss/auc"] < 0.65
    assert min(metrics[f"{name}/auc"] for name in ("lira", "margin")) > 0.8
    assert metrics["rmia/auc"] > metrics["loss/auc"] + 0.04
    assert metrics["lira/tpr_at_1pct"] > 5 * metrics["loss/tpr_at_1pct"]
    assert "10,000 non-members" in metrics.absent["lira/tpr_at_0.1pct"]
    clean = attack_metrics(eval_set, retrains[0], retrains[1:])
    assert all(clean[f"{name}/auc"] == pytest.approx(0.5, abs=0.04) for name in ATTACKS)


@pytest.mark.parametrize("attack", ATTACKS)
def test_permuting_the_rows_leaves_each_rows_score(attack):
    eval_set, models = set_and_models(200, shift=1)
    order = np.random.default_rng(1).permutation(200)
    place = np.argsort(order)
    moved = EvalSet(
        order,
        eval_set.labels[order],
        place[eval_set.forget],
        eval_set.retain,
        eval_set.test,
        place[eval_set.unseen],
        0,
    )
    others = [Outputs(model.logits[order], {}) for model in models]
    expected = attack_scores(attack, eval_set, models[0], models[1:])[order]
    assert attack_scores(attack, moved, others[0], others[1:]) == pytest.approx(expected)


def test_nearest_neighbours():
    assert neighbour_predictions([0, 2, 4, 10], A([0, 0, 1, 1]), [3.5], 1, normalise=False) == [1]
    assert neighbour_predictions([0, 1, 5, 6], A([0, 0, 1, 1]), [4], 4, normalise=False) == [1]
    gallery, queries = np.random.default_rng(0).normal(size=(2, 200, 8))
    labels = (gallery[:, 0] > 0).astype(int)
    expected = KNeighborsClassifier(5, metric="cosine").fit(gallery, labels).predict(queries)
    assert np.array_equal(neighbour_predictions(gallery, labels, queries), expected)
    assert (head_predictions(gallery, labels, queries) == (queries[:, 0] > 0)).mean() > 0.9


def erase(x, concept):
    mean, matrix = leace(x, concept)
    return torch.tensor(x) - (torch.tensor(x) - mean) @ matrix


def test_leace():
    x = A([[1.0, 3], [1, -3], [-1, 1], [-1, -1]])
    assert erase(x, A([1, 1, 0, 0])).numpy() == near(A([[0, 3], [0, -3], [0, 1], [0, -1]]))
    rng = np.random.default_rng(0)
    concept = rng.random(800) < 0.5
    x = (rng.normal(size=(800, 6)) + 2 * concept[:, None]) @ rng.normal(size=(6, 6))
    assert linear_probe_recovery(x, concept) > 0.95
    assert linear_probe_recovery(erase(x, concept), concept) < 0.55


def test_skill_is_the_mean_auc_of_the_classes_above_chance():
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 3], 200, p=[0.8, 0.15, 0.05])
    logits = rng.integers(4, size=(200, 4)) + 2.0 * np.eye(4)[labels]
    centred = logits - logits.mean(1, keepdims=True)
    each = [roc_auc_score(labels == c, centred[:, c]) for c in (0, 1, 3)]
    assert skill(logits, labels) == pytest.approx(np.mean(each) - 0.5)

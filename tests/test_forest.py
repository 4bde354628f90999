import numpy as np
import pytest
from helpers import fit, holding, noise
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier

from vestige.auditing import ForestAttack
from vestige.callbacks import History, MembershipAudit
from vestige.datamodules import Records
from vestige.datamodules.eval_sets import eval_set_of
from vestige.evaluation.references import shadows
from vestige.evaluation.shadows import references_as_shadows
from vestige.lightning_modules import Classifier, FineTune
from vestige.networks import MLP
from vestige.recipes import BuiltInTraining


def test_the_stored_forest_matches_scikit_learn():
    members, others, queries = np.random.default_rng(0).normal(size=(3, 200, 5))
    members *= 3
    x = softmax(np.concatenate([members, others]), 1)
    forest = RandomForestClassifier(100, random_state=42).fit(x, np.arange(400) < 200)
    attack = ForestAttack.from_arrays(ForestAttack.fit(members, others).to_arrays())
    assert attack.scores(queries) == pytest.approx(forest.predict_proba(softmax(queries, 1))[:, 1])
    assert attack.scores(queries[::-1]) == pytest.approx(attack.scores(queries)[::-1])


def test_the_attack_finds_memorised_rows_and_clears_a_retrain():
    data = holding(noise(1500), test_fraction=0.5)
    request = data.forgetting(fraction=0.4)

    def memoriser(data, seed):
        module = Classifier(MLP((40,), 4, (256,)), epochs=60, batch_size=256, lr=0.02, seed=seed)
        return fit(module, data).network

    log = History()
    audit = MembershipAudit([memoriser(request, seed) for seed in range(3)])
    fit(FineTune(memoriser(data, 9), epochs=1), request, audit, log)
    assert log.rows[0]["mia/forget_accuracy"] > 0.7
    assert log.levels["mia/forget_accuracy"] == pytest.approx(0.5, abs=0.08)
    assert log.levels["mia/retain_accuracy"] > 0.7


@pytest.mark.parametrize("part", ["monitor", "audit"])
def test_the_forest_never_learns_from_the_rows_that_it_scores(part):
    data = holding(noise()).forgetting(fraction=0.2)
    (shadow,) = references_as_shadows(data, [None], part)
    assert len(shadow.members) == len(shadow.others) > 0
    assert not np.isin([shadow.members, shadow.others], eval_set_of(data, part).rows).any()


def test_shadow_splits_follow_the_seed_and_survive_a_rare_class():
    records = noise()
    labels = records.y.copy()
    labels[:3] = 4
    data = holding(Records.of(records.x, labels, range(5)), shadow_fraction=0.4)
    data = data.forgetting(fraction=0.2)

    def make(seed):
        recipe = BuiltInTraining(
            data={}, network={"class_path": "vestige.networks.MLP"}, model={"epochs": 1}, seed=seed
        )
        return shadows(recipe, data)

    first, again, other = make(0), make(0), make(1)
    assert len(first) == 5
    assert all(np.array_equal(a.members, b.members) for a, b in zip(first, again, strict=True))
    assert not np.array_equal(first[0].members, other[0].members)
    assert not np.array_equal(first[0].members, first[1].members)
    assert np.isin(first[0].members, data.rows.shadow).all()
    assert not np.isin(first[0].members, first[0].others).any()
    log = History()
    fit(FineTune(MLP((40,), 5), epochs=1), data, MembershipAudit(shadows=first), log)
    assert 0 < log.rows[-1]["mia/forget_accuracy"] < 1

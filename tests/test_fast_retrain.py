"""The quick optimiser, and the exact method that it makes."""

import copy
import json

import numpy as np
import own_recipes
import pytest
import torch
from helpers import fit, manifest, same, state, vestige

from vestige.datamodules import Digits
from vestige.evaluation.preflight import accuracy_on
from vestige.lightning_modules import FastRetrain, Retrain
from vestige.lightning_modules.cost import Counter, Outline
from vestige.lightning_modules.quick import orthogonalised, orthogonalising_flops
from vestige.networks import MLP, SixConv

REQUEST = Digits().forgetting(fraction=0.05)
DATA = (
    "--data Table --data.path train.csv --data.test_path test.csv --data.label label "
    "--data.id row --data.group person"
)
FAST = "unlearn --original original --model FastRetrain --forget.groups [p0] --out clean"


def conv():
    return SixConv((1, 8, 8), 10, channels=(8, 16))


@pytest.mark.parametrize("shape", [(16, 72), (40, 12)])
def test_orthogonalising_comes_near_the_polar_factor_at_its_stated_cost(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrix, full_matrices=False)
    with Counter() as counter:
        found = orthogonalised(matrix)
    assert torch.cosine_similarity(found.flatten(), (u @ v).flatten(), 0) > 0.97
    assert counter.flops == orthogonalising_flops(matrix)


def test_it_beats_the_recipe_cut_short_within_a_third_of_the_operations():
    outline = Outline(21, 32)
    fast = fit(FastRetrain(conv(), outline=outline, seed=0), REQUEST)
    short = fit(Retrain(conv(), epochs=6, batch_size=32, schedule="cosine", seed=0), REQUEST)
    assert fast.hidden
    assert fast.meter.flops <= 0.33 * outline.flops(fast.network, REQUEST)
    ours, theirs = (accuracy_on(one.network, REQUEST, REQUEST.rows.test) for one in (fast, short))
    assert ours > max(0.93, theirs)


def test_a_dense_network_is_not_worth_orthogonalising():
    assert not fit(FastRetrain(MLP((64,), 10), sweeps=0.1), REQUEST).hidden


def test_it_inherits_nothing_and_follows_its_stride():
    one, other, longer = (
        state(fit(FastRetrain(conv(), sweeps=0.3, stride=stride, seed=0), REQUEST).network)
        for stride in (0.05, 0.05, 0.1)
    )
    assert same(one, other)
    assert not same(one, longer)


def test_every_sweep_has_each_row_once_and_the_last_are_not_augmented(monkeypatch):
    method, walks = (
        fit(FastRetrain(MLP((64,), 10, hidden=(4,)), sweeps=5.5, batch_size=427), REQUEST),
        [],
    )
    for epoch in range(method.epochs):
        monkeypatch.setattr(FastRetrain, "current_epoch", epoch)
        walks += method.passes(REQUEST.rows)
    retain, order = REQUEST.rows.retain, np.concatenate([walk.rows for walk in walks])
    assert len(order) == round(5.5 * len(retain))
    assert (np.sort(order[: 5 * len(retain)].reshape(5, -1)) == retain).all()
    assert sum(len(walk.rows) for walk in walks if walk.augment) == 1.5 * len(retain)


def test_pretrained_weights_move_gently():
    pretrained = MLP((64,), 10)

    def moved(fresh):
        method = fit(FastRetrain(MLP((64,), 10), fresh=fresh, sweeps=1, seed=0), REQUEST)
        start = method.untrained().body[1].weight
        return float((method.network.body[1].weight - start).detach().norm())

    assert 0 < moved(lambda: copy.deepcopy(pretrained)) < moved(lambda: MLP((64,), 10)) / 10


def test_a_model_that_falls_short_names_retrain(original, tmp_path, capsys, refused):
    options = "--model FastRetrain --forget.fraction 0.01 --original", original
    assert vestige("unlearn", *options, "--model.sweeps 8 --out", tmp_path / "a") == 0
    assert "falls short" not in capsys.readouterr().out
    assert vestige("verify", tmp_path / "a") == 0
    assert vestige("unlearn", *options, "--model.sweeps 0.1 --out", tmp_path / "b") == 1
    said = capsys.readouterr().out
    assert "--model Retrain" in said
    assert "Deploy the new model" not in said
    assert json.loads((tmp_path / "b/receipt.json").read_text())["verdict"] == "exact"
    later = "--forget.fraction 0.01 --out", tmp_path / "c"
    assert "wrecked" in refused("unlearn --original", tmp_path / "b", *later)
    assert "wrecked" in refused("erase", tmp_path / "b")


def test_it_trains_a_recipes_network_on_new_preprocessing_whatever_load_kept(here):
    own_recipes.write_tables(here)
    assert vestige("train", DATA, "--recipe own_recipes.KeepsItsScaler --out original") == 0
    assert vestige(FAST) == vestige("verify clean") == 0
    result = manifest(here / "clean")
    assert result["exact"]
    assert 0.27 * 20 <= result["method"]["init_args"]["sweeps"] <= 20
    old, new = (
        own_recipes.Neural().load(here / f"{run}/model.joblib") for run in ("original", "clean")
    )
    assert (old[1].n_samples_seen_, new[1].n_samples_seen_) == (600, 597)


def test_a_start_that_knows_the_rows_is_not_exact(here):
    own_recipes.write_tables(here)
    assert vestige("train", DATA, "--recipe own_recipes.StartsFromTheFile --out original") == 0
    vestige(FAST)
    assert not manifest(here / "clean")["exact"]


def test_a_recipe_without_a_network_is_refused(here, refused):
    own_recipes.write_tables(here)
    assert vestige("train", DATA, "--recipe own_recipes.Balanced --out original") == 0
    assert "`expose` and `untrained`" in refused(FAST)


@pytest.mark.parametrize(("epochs", "steps"), [(100, 27 * 25), (10, 150), (2, 50)])
def test_it_takes_enough_steps_but_no_more_than_the_recipe(epochs, steps):
    data = Digits(train_rows=505).forgetting(fraction=0.01)
    method = FastRetrain(conv(), outline=Outline(epochs, 20))
    method.accept(data)
    assert method.sweeps * len(data.rows.retain) / 20 == pytest.approx(steps, rel=0.01)

import numpy as np
import pytest
from helpers import history, manifest, same, vestige, weights

from vestige.datamodules import DataModule
from vestige.datamodules.eval_sets import eval_set_of
from vestige.recipes.trained import Trained
from vestige.workflows.unlearn import delivery

REQUEST = "--forget.classes [8] --references 1"


def test_tuning_finds_a_rate_and_an_epoch_without_seeing_audit_rows(
    original, tmp_path, monkeypatch
):
    data = Trained.open(original).data.forgetting(classes=[8])
    eval_set, scored, in_order = eval_set_of(data, "monitor"), set(), DataModule.in_order

    def spy(self, rows, *args):
        scored.update(rows.tolist())
        return in_order(self, rows, *args)

    monkeypatch.setattr(DataModule, "in_order", spy)
    # This reports on the finished model, and chooses nothing.
    monkeypatch.setattr(delivery, "compare_quality", lambda *_: {})
    options = "--model NegGrad --model.lr 0.000001 --forget.classes [8] --references 0"
    assert (
        vestige("unlearn --original", original, options, "--tune --trials 10 --out", tmp_path / "a")
        == 0
    )
    assert scored == set(eval_set.rows.tolist())

    tuning, rows = manifest(tmp_path / "a")["tuning"], history(tmp_path / "a")
    assert rows[-1]["epoch"] == tuning["options"]["stop_after"]
    assert rows[-1]["accuracy/forget"] < 0.1 < 0.8 < rows[0]["accuracy/forget"]
    assert rows[-1]["accuracy/test"] > 0.9 * rows[0]["accuracy/test"]
    assert tuning["trials"][0]["score"] > 0.8

    again = "--forget.classes [8] --references 0 --config", tmp_path / "a" / "tuned.yaml"
    assert vestige("unlearn --original", original, *again, "--out", tmp_path / "b") == 0
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_diverging_trials_are_pruned(original, tmp_path, capsys):
    options = (
        "--model NegGrad --model.lr 0.3 --model.batch_size 2 --forget.fraction 0.5 --references 0"
    )
    assert (
        vestige("unlearn --original", original, options, "--tune --trials 1 --out", tmp_path) == 1
    )
    assert "All 1 trials diverged" in capsys.readouterr().err


def test_a_method_without_epochs_is_tuned_too(original, tmp_path):
    assert (
        vestige(
            "unlearn --model SSD --original", original, REQUEST, "--tune --trials 4 --out", tmp_path
        )
        == 0
    )
    result = manifest(tmp_path)
    assert result["method"]["init_args"]["alpha"] == result["tuning"]["options"]["alpha"]
    cost = result["cost"]
    assert cost["share_of_retrain"] == pytest.approx(cost["flops"] / cost["retrain_flops"])


def test_training_is_tuned_and_later_runs_inherit_the_result(tmp_path):
    options = "--config digits --model.lr 0.00001 --trainer.max_epochs 4 --tune --trials 6"
    assert vestige("train", options, "--out", tmp_path) == 0
    result = manifest(tmp_path)
    best, recipe = result["tuning"]["options"], result["recipe"]
    assert len(recipe["network"]["init_args"]["hidden"]) == best["depth"]
    assert [recipe["model"][k] for k in ("lr", "batch_size")] == [best["lr"], best["batch_size"]]
    assert result["epoch"] == best["stop_after"]
    assert result["test_accuracy"] > 1 - result["tuning"]["trials"][0]["score"] + 0.4
    assert np.isfinite(next(Trained.open(tmp_path).network().parameters()).sum().item())


def test_logged_updates_through_the_commands(tmp_path):
    training = "train --config digits --trainer.max_epochs 3 --log_updates.fraction 0.002 --out"
    assert vestige(training, tmp_path / "a") == 0
    method = "--model Amnesiac --model.epochs 1 --model.updates", tmp_path / "a" / "updates.pt"
    request = "--forget.fraction 0.002 --references 0 --original", tmp_path / "a"
    assert vestige("unlearn", *method, *request, "--out", tmp_path / "b") == 0
    assert manifest(tmp_path / "b")["changed"]

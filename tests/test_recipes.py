"""The user's own training code: what it is given, and what is found out about it."""

import joblib
import own_recipes
import pandas as pd
import pytest
from helpers import manifest, report, vestige
from sklearn.metrics import recall_score, roc_auc_score

DATA = (
    "--data Table --data.path train.csv --data.test_path test.csv --data.label label "
    "--data.id row --data.group person"
)
ADOPT = f"adopt {DATA} --weights model.joblib --out original --recipe"
RETRAIN = "unlearn --original original --model Retrain --references 0 --out clean"
LEAVE = "--forget.groups leave.txt"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    own_recipes.write_tables(tmp_path)
    (tmp_path / "leave.txt").write_text("p0\np1\np50")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("IgnoresRows", "ignores its rows"),
        ("IgnoresRowsAtRandom", "already predict the labels"),
        ("AddsEverything", "already predict the labels"),
        ("WarmStart", "already predict the labels"),
        ("ScalesByTheFile", "train.csv' by itself"),
        ("Crashes", "Crashes.fit failed at own_recipes.py"),
        ("LosesItsIntercept", "does not give back the model"),
        ("Unfinished", "lacks the methods"),
    ],
)
def test_an_unsound_recipe_is_refused_at_adoption(name, cause, capsys, tmp_path):
    assert vestige(ADOPT, f"own_recipes.{name}") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "original").exists()


def test_a_trained_run_has_its_recipe_checked_too(tmp_path):
    assert vestige("train", DATA, "--recipe own_recipes.IgnoresRows --out original") == 2
    assert not (tmp_path / "original" / "model.joblib").exists()


def test_a_retrain_is_the_users_own_fit_on_the_retained_rows(tmp_path):
    assert vestige("train", DATA, "--recipe own_recipes.Balanced --out original") == 0
    assert vestige(RETRAIN, LEAVE) == 0
    rows = pd.read_csv("train.csv")
    expected = own_recipes.Balanced().fit(rows[~rows.person.isin(["p0", "p1", "p50"])], 0)
    assert joblib.load("clean/model.joblib").coef_ == pytest.approx(expected.coef_, abs=1e-9)
    assert manifest(tmp_path / "clean")["exact"]


def test_a_person_leaves_the_validation_rows_too(tmp_path, capsys):
    assert vestige(ADOPT, "own_recipes.Balanced --data.validation_path val.csv") == 0
    (tmp_path / "leave.txt").write_text("p900")
    assert vestige(RETRAIN.replace("clean", "one"), LEAVE) == 0
    assert "Removed: 'p900'" in capsys.readouterr().out
    assert [len(rows) for rows in own_recipes.GIVEN[-1]] == [600, 99]
    (tmp_path / "leave.txt").write_text("p0\np1\np50\np900")
    own_recipes.GIVEN.clear()
    assert vestige(RETRAIN, LEAVE) == 0
    assert "and 3 validation records" in capsys.readouterr().out
    assert manifest(tmp_path / "clean")["asked"]["not_in_training"] == []
    rows, validation = own_recipes.GIVEN[0]
    assert (len(rows), len(validation)) == (591, 97)
    assert not {"p0", "p1", "p50"} & {*rows.person, *validation.person}
    assert rows.row.tolist()[:2] == ["6", "7"]


def test_a_retrain_that_loses_the_rare_class_says_so(tmp_path, capsys):
    own_recipes.write_tables(tmp_path, shift=0.9)
    assert vestige(ADOPT, "own_recipes.Balanced --recipe.balanced false") == 0
    capsys.readouterr()
    assert vestige(RETRAIN, LEAVE) == 0
    assert "falls short" in " ".join(capsys.readouterr().out.split())
    quality = manifest(tmp_path / "clean")["quality"]
    assert [name for name in quality if quality[name]["falls_short"]] == ["balanced_accuracy"]
    assert vestige("audit clean --references 3 --out report") == 0
    assert "recipe is wrong" in report(tmp_path / "report")["doubts"][0]
    assert "falls short" in (tmp_path / "report" / "report.html").read_text()


@pytest.mark.parametrize("metric", ["recall", "auroc"])
def test_the_users_metric_is_the_one_that_must_hold(metric, tmp_path):
    assert vestige(ADOPT, "own_recipes.Balanced --metric", metric) == 0
    assert vestige(RETRAIN, LEAVE) == 0
    rows = pd.read_csv("test.csv")
    scores = joblib.load("clean/model.joblib").decision_function(rows[own_recipes.FEATURES])
    truth = rows.label == "yes"
    expected = (
        recall_score(truth, scores > 0) if metric == "recall" else roc_auc_score(truth, scores)
    )
    quality = manifest(tmp_path / "clean")["quality"]
    assert list(quality) == [metric]
    assert quality[metric]["after"] == pytest.approx(expected, abs=1e-5)


def test_a_model_without_a_forgotten_class_may_have_fewer_outputs(tmp_path):
    own_recipes.write_tables(tmp_path, ("ant", "bee", "cat"), (0.3, 0.3, 0.4))
    assert vestige(ADOPT, "own_recipes.Balanced") == 0
    assert vestige(RETRAIN, "--forget.classes [bee]") == 0
    assert joblib.load("clean/model.joblib").classes_.tolist() == ["ant", "cat"]
    assert vestige("audit clean --references 3 --html false --out report") == 0
    audited = report(tmp_path / "report")
    assert audited["candidates"][0]["metrics"]["accuracy/forget"] == 0
    assert audited["candidates"][0]["metrics"]["accuracy/test"] > 0.8
    assert audited["controls"][0]["verdict"] == "residual"


def test_options_that_the_recipe_would_ignore_are_refused(refused):
    assert "--model" in refused(ADOPT, "own_recipes.Balanced --model.lr 0.1")
    assert "one of" in refused(ADOPT, "own_recipes.Balanced --metric profit")
    assert vestige(ADOPT, "own_recipes.Balanced") == 0
    assert "'epochs'" in refused(RETRAIN, LEAVE, "--model.epochs 2")


def test_a_changed_model_is_named(tmp_path, refused):
    assert vestige(ADOPT, "own_recipes.Balanced") == 0
    (tmp_path / "original" / "model.joblib").write_bytes(b"other")
    assert "not the file that this run wrote" in refused(RETRAIN, LEAVE)

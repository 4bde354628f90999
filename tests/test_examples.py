"""Four projects that were written without Vestige, each from adoption to report."""

import importlib
import json

import joblib
import pandas as pd
import pytest
import torch
import toy_projects
from helpers import ROOT, manifest, report, vestige

from vestige.evaluation import relearning

TABLE = "--data Table --data.path train.csv --data.test_path held_out.csv --data.id row_id"
CUSTOMERS = f"{TABLE} --data.label churned --data.group customer_id"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Train a project in an empty folder, and stay there."""

    def train(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(ROOT / "examples" / name)
        # Ten epochs for every model would be most of these tests' time.
        monkeypatch.setattr(relearning, "SCORED_EPOCHS", (1,))
        return getattr(toy_projects, name)(tmp_path)

    return train


def leavers(folder, column, count=60):
    people = pd.read_csv(folder / "train.csv")[column].unique()[:count]
    (folder / "leave.txt").write_text("\n".join(people))
    return "--forget.groups leave.txt"


def unlearn_and_audit(folder, request, approximate="FineTune --model.epochs 1 --model.lr 0.001"):
    methods = {"clean": "Retrain"} | ({"quick": approximate} if approximate else {})
    for name, method in methods.items():
        options = f"--model {method} --references 0 --out {name}"
        assert vestige("unlearn --original original", request, options) == 0
    assert vestige("audit", *methods, "--references 3 --out report") == 0
    audited = report(folder / "report")
    assert audited["doubts"] == []
    assert not any(q["falls_short"] for q in manifest(folder / "clean")["quality"].values())
    return audited


@pytest.mark.parametrize("glue", ["churn/churn_recipe.py", "trees/trees_recipe.py"])
def test_the_glue_is_short(glue):
    lines = (ROOT / "examples" / glue).read_text().splitlines()
    assert sum(bool(line.strip()) for line in lines) <= 15


def test_churn(project, tmp_path):
    options = "--recipe churn_recipe.Churn --metric recall --weights", project("churn")
    assert vestige("adopt", CUSTOMERS, *options, "--out original") == 0
    audited = unlearn_and_audit(tmp_path, leavers(tmp_path, "customer_id"))
    clean, quick = audited["candidates"]
    assert clean["exact"]
    assert quick["faults"] == []
    assert "lpr/value" in clean["metrics"]

    churn, held_out = importlib.import_module("churn"), pd.read_csv("held_out.csv")
    kept = pd.read_csv("train.csv")[180:]
    for name in ("clean/model.pt", "quick/model.pt", "report/retrained.pt"):
        preprocessor = churn.load(name)[1]
        own = preprocessor.named_transformers_["num"][-1].mean_
        assert own == pytest.approx(
            churn.fit_preprocessor(kept).named_transformers_["num"][-1].mean_
        )
    flagged = churn.predict(*churn.load("clean/model.pt"), held_out) > 0.5
    recall = flagged[held_out.churned == "yes"].mean()
    assert recall == pytest.approx(manifest(tmp_path / "clean")["quality"]["recall"]["after"])
    own = churn.predict(*churn.train(kept.reset_index(drop=True), seed=0)[:2], held_out)
    assert (own == churn.predict(*churn.load("clean/model.pt"), held_out)).all()


def test_trees(project, tmp_path, refused):
    options = "--recipe trees_recipe.Trees --weights", project("trees")
    assert vestige("adopt", CUSTOMERS, *options, "--out original") == 0
    request = leavers(tmp_path, "customer_id")
    assert "expose" in refused("unlearn --original original --model SCRUB --out no", request)
    audited = unlearn_and_audit(tmp_path, request, None)
    assert audited["controls"][0]["verdict"] == "residual"
    assert audited["candidates"][0]["verdict"] != "residual"
    assert "only its outputs" in audited["candidates"][0]["absent"]["lpr/value"]
    rows = pd.read_csv("train.csv")
    before, after = (
        joblib.load(f"{run}/model.joblib").score(
            rows[:180].drop(columns="churned"), rows.churned[:180]
        )
        for run in ("original", "clean")
    )
    assert before == 1 > after


@pytest.mark.slow
def test_photos(project, tmp_path, refused):
    for file in (ROOT / "examples" / "photos").glob("*.py"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    weights, config = project("photos")
    other = tmp_path / "other.yaml"
    other.write_text(config.read_text().replace("label_smoothing: 0.1", "label_smoothing: 0.3"))
    assert "label_smoothing is 0.1 there" in refused(
        "adopt --lightning", other, "--weights", weights, "--out no"
    )
    before = sorted((tmp_path / "runs").rglob("*"))
    assert vestige("adopt --lightning", config, "--weights", weights, "--out original") == 0
    counts = manifest(tmp_path / "original")["data"]["rows"]
    assert (counts["retain"], counts["validation"], counts["unseen"]) == (255, 45, 150)
    (tmp_path / "ids.txt").write_text("\n".join([*map(str, range(30)), "validation/3"]))
    audited = unlearn_and_audit(tmp_path, "--forget.ids ids.txt", "BoundaryShrink --model.epochs 1")
    assert manifest(tmp_path / "clean")["data"]["rows"]["validation"] == 44
    assert "datamodule still reads" in audited["start"]
    assert sorted((tmp_path / "runs").rglob("*")) == before

    (cls,) = [
        c
        for c in vars(importlib.import_module("photo_model")).values()
        if hasattr(c, "load_from_checkpoint")
    ]
    for run in ("clean", "quick"):
        model = cls.load_from_checkpoint(f"{run}/model.ckpt").eval()
        assert model(torch.zeros(1, 3, 16, 16)).shape == (1, 3)
    assert audited["candidates"][0]["metrics"]["accuracy/test"] > 0.7


def test_reviews(project, tmp_path, refused):
    transformers = pytest.importorskip("transformers")
    recipe = "--recipe TextClassifier --recipe.pretrained tiny-bert --recipe.epochs 10"
    recipe += " --recipe.lr 3e-3 --recipe.batch_size 16 --recipe.max_length 24"
    columns = f"{TABLE} --data.label topic --data.group author --data.text body"
    adopt = "adopt", recipe, columns, "--weights", project("reviews"), "--out original"
    assert "the adopted model itself" in refused(*adopt, "--recipe.pretrained topic-model")
    assert vestige(*adopt) == 0
    audited = unlearn_and_audit(tmp_path, leavers(tmp_path, "author", 30))
    assert audited["candidates"][0]["exact"]
    rows = pd.read_csv("held_out.csv")
    found = transformers.pipeline("text-classification", "clean/model", device="cpu")(
        list(rows.body)
    )
    accuracy = (pd.DataFrame(found).label == rows.topic).mean()
    assert accuracy == pytest.approx(
        manifest(tmp_path / "clean")["quality"]["accuracy"]["after"], abs=0.01
    )


def test_a_project_whose_rows_cannot_be_told_apart_is_refused(tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "tests")
    config = {
        "trainer": {"max_epochs": 1},
        "model": {"class_path": "test_own_datamodule.Mine"},
        "data": {"class_path": "test_own_datamodule.Rows"},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    assert "splits its rows at random" in refused("train --lightning config.yaml --out a")
    config["seed_everything"] = 3
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    assert vestige("train --lightning config.yaml --out a") == 0
    (tmp_path / "config.yaml").write_text(json.dumps(config | {"trainer": {"max_epochs": 2}}))
    request = "--model Retrain --forget.fraction 0.1 --out b"
    assert "has changed" in refused("unlearn --original a", request)

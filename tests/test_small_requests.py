"""The trace through the commands, on requests of a few people and of a class."""

import copy
import csv
import re

import numpy as np
import pytest
import torch
from helpers import fit, history, manifest, report, vestige

from vestige.auditing.trace import Trace
from vestige.datamodules import Digits
from vestige.evaluation.replay import Replay
from vestige.lightning_modules import Regrow
from vestige.networks import MLP
from vestige.workflows import judge, retrain_references

LEAVE = [f"p{k}" for k in range(10)]


def request(people=LEAVE):
    return f"--forget.groups [{','.join(people)}]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Labels are partly random, so the model has to memorise. Each person has four rows."""
    folder, rng = tmp_path_factory.mktemp("small"), np.random.default_rng(0)
    x = rng.normal(size=(2600, 60))
    y = (x[:, :4] + 0.5 * rng.normal(size=(2600, 4))).argmax(1)
    people = np.array([f"p{k // 4}" for k in range(len(y))])
    columns = {"x": x, "y": y, "groups": people}
    parts = {k: v[:600] for k, v in columns.items()} | {
        f"{k}_test": v[600:] for k, v in columns.items()
    }
    np.savez(folder / "d.npz", **parts)
    recipe = "--network MLP --network.hidden [200] --model.lr 0.02 --model.batch_size 200"
    data = "--data Arrays --model.epochs 15 --data.path", folder / "d.npz"
    assert vestige("train", *data, recipe, "--out", folder / "original") == 0
    for name, people in (("all", LEAVE), ("careless", LEAVE[1:])):
        options = request(people), "--seed_everything 5 --out", folder / name
        assert vestige("unlearn --original", folder / "original", *options) == 0
    return folder


def audit(folder, out, options, *names):
    files = (folder / name / "weights.pt" for name in names)
    original = "audit --original", folder / "original"
    assert vestige(*original, "--weights", *files, request(), options, "--out", folder / out) == 0
    return report(folder / out)


def test_ten_people_clear_a_retrain_and_the_one_who_was_kept_is_named(folder, capsys):
    found = audit(folder, "report", "", "all", "careless")
    (clean, careless), (original,) = found["candidates"], found["controls"]
    assert [one["verdict"] for one in (clean, careless)] == ["consistent", "residual"]
    assert clean["metrics"]["trace/low"] < 0 < clean["metrics"]["trace/high"] < 0.25
    assert original["metrics"]["trace/share"] == 1
    assert max(abs(one["metrics"]["trace/share"]) for one in found["retrains"]) < 0.25
    assert (clean["exposed"], careless["exposed"]) == ([], ["p0"])
    assert clean["metrics"]["differencing/auc"] > original["metrics"]["loss/auc"]

    with (folder / "report" / "people.csv").open() as file:
        people = {row["person"]: row for row in csv.DictReader(file)}
    named = [name for name, row in people.items() if float(row["careless/weights.pt/p"]) < 0.05]
    assert (sorted(people), named) == (LEAVE, ["p0"])
    assert float(people["p0"]["careless/weights.pt/trace"]) == pytest.approx(1, abs=0.3)
    for text in (capsys.readouterr().out, (folder / "report" / "report.html").read_text("utf-8")):
        assert re.search(r"\d+% of the trace remains \(-?\d+ to \d+%\)", text)
        assert "stand out on their own" in text
        assert "The rows of p0 stand out" in text
        assert "holds both the old and this model" in text


def test_auto_adds_references_only_while_a_verdict_is_open(folder, capsys, monkeypatch):
    options = "--references auto --max_references 8 --html false"
    found = audit(folder, "settled", options, "original")
    assert len(found["retrains"]) == 6
    assert re.search(r"6, then 8 references.* about \d+ s", capsys.readouterr().err)
    with monkeypatch.context() as patch:
        patch.setattr(Trace, "p_outside", 0.02)
        found = audit(folder, "open", options, "all")
    # That is too unsure for the first look's part of the error rate, and enough for the last's.
    assert (len(found["retrains"]), found["candidates"][0]["verdict"]) == (8, "consistent")


def test_a_margin_asks_for_more_than_the_trace(folder):
    (entry,) = audit(folder, "margin", "--margin 0.02 --html false", "all")["candidates"]
    assert entry["verdict"] == "inconclusive"
    assert "within ±0.02" in entry["reasons"][0]


def test_each_epoch_has_its_trace_and_the_run_stops_by_it(folder):
    method = "--model NegGrad --model.lr 0.003 --model.optimizer adam --model.epochs 30"
    method += " --stopping.utility_tolerance 1 --stopping.retain_tolerance 1 --curves membership"
    options = method, request(), "--out", folder / "stopped"
    assert vestige("unlearn --original", folder / "original", *options) == 0
    traces = [epoch["trace/share"] for epoch in history(folder / "stopped")]
    assert traces[0] == pytest.approx(1, abs=0.01)
    assert traces[-1] <= 0.01 < min(traces[:-1])
    assert "trace/share" in manifest(folder / "stopped")["stop_reason"]


def test_a_method_that_reads_no_forgotten_row_is_run_on_the_references(folder, monkeypatch):
    replayed, apply = [], Replay.apply
    monkeypatch.setattr(Replay, "apply", lambda *args: replayed.append(args[0]) or apply(*args))
    for name in ("FineTune", "Amnesiac"):
        options = (
            f"--model {name} --model.epochs 1 --references 0",
            request(),
            "--out",
            folder / name,
        )
        assert vestige("unlearn --original", folder / "original", *options) == 0
    runs = folder / "FineTune", folder / "Amnesiac"
    assert vestige("audit", *runs, "--html false --out", folder / "methods") == 0
    assert [one.method for one in replayed] == [replayed[0].method] * 6
    assert replayed[0].method["class_path"].endswith("FineTune")
    assert {one["verdict"] for one in report(folder / "methods")["candidates"]} == {"residual"}


@pytest.mark.slow
def test_regrow_is_accused_of_its_memory_and_not_of_its_habits():
    data, recipe = Digits(), {"epochs": 60, "lr": 0.003, "weight_decay": 0.002}
    request = data.forgetting(classes=[8])

    def network():
        return MLP((1, 8, 8), 10, hidden=(128, 64))

    def regrow(network):
        return Regrow(network, sweeps=10, keep=1.0)

    stranger, *references = retrain_references(network, request, 7, **recipe)
    (original,) = retrain_references(network, data, 1, **recipe)
    torch.manual_seed(0)
    regrown, warm = (fit(regrow(copy.deepcopy(m)), request).network for m in (stranger, original))
    assert judge(regrown, request, original, references)["verdict"] != "residual"
    innocent, guilty = (
        judge(m, request, original, references, method=regrow) for m in (regrown, warm)
    )
    assert not any(test["differs"] for test in innocent["tests"])
    assert guilty["verdict"] == "residual"

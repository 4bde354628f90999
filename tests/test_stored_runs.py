"""Run folders of earlier releases, and of strangers.

Those under format-1 were written by version 0.1. They must never be regenerated.
"""

import shutil
import sys

import pytest
import torch
from helpers import ROOT, contents, manifest, report, vestige

from vestige.evaluation.preflight import accuracy_on
from vestige.recipes.trained import Trained


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests" / "format-1", tmp_path / "runs")


def test_a_format_1_run_folder_opens_whole(stored):
    for name in ("original", "unlearned"):
        run = Trained.open(stored / name)
        assert accuracy_on(run.network(), run.data, run.data.rows.test) > 0.7
        assert torch.load(stored / name / "checkpoints/last.ckpt", weights_only=True)
    again = "train --config", stored / "original/config.yaml", "--out", stored / "again"
    assert vestige(*again) == 0
    request = "--model FineTune --forget.classes [3] --references 0 --out", stored / "next"
    assert vestige("unlearn --original", stored / "unlearned", *request) == 0
    assert len(manifest(stored / "next")["requests"]) == 2
    options = "--references 1 --html false --out", stored / "report"
    assert vestige("audit", stored / "unlearned", *options) == 0
    assert report(stored / "report")["controls"][0]["name"] == "original"


@pytest.mark.parametrize(
    ("kind", "option", "file"),
    [("table", "path", "data.csv"), ("text", "root", "data.zip"), ("images", "root", "data.zip")],
)
def test_format_1_data_is_read_as_it_was(stored, kind, option, file):
    """The images include a rotated photo, a 12-bit scan and a .jfif file."""
    folder = stored / kind
    before = contents(folder)
    run = Trained.open(folder / "original", {option: folder / file})
    found = accuracy_on(run.network(), run.data, run.data.rows.test)
    assert found == run.run.manifest.test_accuracy
    request = f"--model Retrain --forget.fraction 0.2 --references 0 --data.{option}", folder / file
    assert vestige("unlearn --original", folder / "original", *request, "--out", stored / "a") == 0
    assert len(Trained.open(stored / "a").data.records) == len(run.data.records)
    assert contents(folder) == before


def test_format_1_results_that_hold_the_rows_are_not_cleared(stored, refused):
    folder = stored / "table"
    runs = folder / "retrained", folder / "shrunk", "--data.path", folder / "data.csv"
    assert vestige("audit", *runs, "--references 0 --html false --out", stored / "report") == 0
    retrained, shrunk = report(stored / "report")["candidates"]
    assert (retrained["verdict"], retrained["exact"]) == ("residual", False)
    assert "preprocessing was fitted with the forgotten rows" in retrained["reasons"][0]
    assert "BatchNorm" in " ".join(shrunk["reasons"])
    (folder / "data.csv").write_text((folder / "data.csv").read_text("utf-8")[:-40], "utf-8")
    assert refused("audit", *runs, "--out", stored / "other")


def test_a_newer_format_is_refused(stored, refused):
    file = stored / "unlearned" / "manifest.json"
    file.write_text(file.read_text().replace('"format": 1', '"format": 3'))
    assert "newer Vestige" in refused("audit", stored / "unlearned", "--out", stored / "report")


@pytest.mark.parametrize(
    ("cwd", "file", "module"),
    [
        ("..", "extra.py", "runs.unlearned.extra"),
        (".", "__init__.py", "unlearned"),
        (".", "deep/down.py", "unlearned.deep.down"),
        ("unlearned", "beside.py", "beside"),
    ],
)
@pytest.mark.parametrize("named", ["networks.MLP", "datamodules.Digits"])
def test_a_run_folder_supplies_no_code(stored, monkeypatch, refused, cwd, file, module, named):
    run, (package, name) = stored / "unlearned", named.split(".")
    (run / file).parent.mkdir(exist_ok=True)
    trap = f"open({str(stored / 'ran')!r}, 'w')\nfrom vestige.{package} import {name}\n"
    (run / file).write_text(trap)
    text = (run / "manifest.json").read_text().replace(f"vestige.{named}", f"{module}.{name}")
    (run / "manifest.json").write_text(text)
    monkeypatch.chdir(stored / cwd)
    monkeypatch.syspath_prepend((stored / cwd).resolve())
    for loaded in [m for m in sys.modules if m.partition(".")[0] in ("runs", "unlearned")]:
        del sys.modules[loaded]
    assert "never supply code" in refused("audit", run, "--references 0 --out", stored / "report")
    (run / "config.yaml").write_text(f"network: {{class_path: {module}.{name}}}")
    refused("train --config digits --config", run / "config.yaml", "--out", stored / "again")
    assert not (stored / "ran").exists()

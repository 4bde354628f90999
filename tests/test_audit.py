"""Whole audits, of models whose truth is known."""

import csv
import shutil

import numpy as np
import pytest
from helpers import manifest, report, vestige

NAME = "<script>alert(1)</script> $x^$"


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def verdicts(folder):
    audited = report(folder)
    return {e["name"]: e["verdict"] for e in audited["candidates"] + audited["controls"]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Labels are partly random, so the model has to memorise. Every tenth label is flipped."""
    folder, rng = tmp_path_factory.mktemp("audit"), np.random.default_rng(0)
    x = rng.normal(size=(4000, 60))
    y = (x[:, :4] + 0.2 * rng.normal(size=(4000, 4))).argmax(1)
    y[::10] = (y[::10] + 1) % 4
    ids = np.array([f"=1+{row}" for row in range(len(y))])
    np.savez(
        folder / "d.npz",
        x=x,
        y=y,
        ids=ids,
        groups=np.arange(len(y)) // 2,
        classes=["a", "b", "c", NAME],
    )
    recipe = "--network MLP --network.hidden [64] --model.lr 0.02 --model.batch_size 256"
    recipe += " --trainer.max_epochs 18"
    data = "--data Arrays --data.test_fraction 0.45 --data.path", folder / "d.npz"
    assert vestige("train", *data, recipe, "--out", folder / "original") == 0

    def unlearn(name, options, code=0):
        request = "" if "--forget" in options else "--forget.fraction 0.6"
        arguments = "--original", folder / "original", options, request, "--references 0"
        assert vestige("unlearn", *arguments, "--out", folder / name) == code

    unlearn("exact", "--model Retrain")
    unlearn("tuned", "--model FineTune --model.epochs 1 --model.lr 0.001")
    unlearn("wreck", "--model Fisher --model.alpha 1 --model.rows 20", 1)
    unlearn("failed", "--model NegGrad --model.lr 100 --stop false", 1)
    unlearn("class", "--model DELETE --model.lr 0.02 --model.epochs 3 --forget.classes [3]")
    models = [folder / name for name in ("exact", "tuned", "wreck", "failed")]
    assert vestige("audit", *models, "--require consistent --out", folder / "records") == 3
    assert vestige("audit", folder / "class", "--out", folder / "classes") == 0
    return folder


def test_only_the_retrain_is_consistent(runs):
    found = verdicts(runs / "records")
    assert [found[name] for name in ("exact", "tuned", "original")] == [
        "exact",
        "residual",
        "residual",
    ]
    assert "consistent" not in (found["wreck"], found["failed"])
    *_, wreck, failed = report(runs / "records")["candidates"]
    assert "collapsed" in " ".join(wreck["reasons"])
    assert "The run failed" in " ".join(failed["reasons"])
    # Without its provenance, the tests alone clear it.
    plain = "--original", runs / "original", "--weights", runs / "exact" / "weights.pt"
    options = "--forget.fraction 0.6 --require consistent --html false --out", runs / "pass"
    assert vestige("audit", *plain, *options) == 0
    assert verdicts(runs / "pass")["weights.pt"] == "consistent"


def test_the_fakes_are_caught(runs):
    found = verdicts(runs / "classes")
    assert found == dict.fromkeys(
        ["class", "original", "masked logit", "last-layer LEACE"], "residual"
    )
    metrics = {e["name"]: e["metrics"] for e in report(runs / "classes")["controls"]}
    assert metrics["masked logit"]["accuracy/forget"] == 0
    assert metrics["masked logit"]["lpr/value"] == metrics["original"]["lpr/value"]
    assert metrics["last-layer LEACE"]["lpr/value"] < metrics["original"]["lpr/value"] - 0.05


def test_without_references_a_residual_is_found_but_nothing_is_consistent(runs):
    files = (runs / name / "weights.pt" for name in ("exact", "tuned"))
    options = "--forget.fraction 0.6 --references 0 --html false --out", runs / "blind"
    assert vestige("audit --original", runs / "original", "--weights", *files, *options) == 0
    assert verdicts(runs / "blind") == {
        "exact/weights.pt": "inconclusive",
        "tuned/weights.pt": "residual",
        "original": "residual",
    }


def test_there_is_one_row_per_forgotten_record_and_ids_stay_text(runs):
    rows = table(runs / "records" / "records.csv")
    assert (
        len(rows) == len({row["id"] for row in rows}) == report(runs / "records")["request"]["rows"]
    )
    assert all(row["id"].startswith("'=1+") for row in rows)
    means = {
        n: np.mean([float(row[f"{n}/exposure"]) for row in rows]) for n in ("original", "exact")
    }
    assert means["original"] > 0.55 > means["exact"] > 0.45
    assert sum(int(row["records"]) for row in table(runs / "records" / "people.csv")) == len(rows)


def test_u_lira_announces_its_cost_and_finds_the_leak(runs, capsys):
    options = "--ulira 4 --html false --out"
    assert vestige("audit", runs / "tuned", options, runs / "ulira") == 0
    assert "U-LiRA trains 4 more models" in capsys.readouterr().err
    (entry,) = report(runs / "ulira")["candidates"]
    assert entry["metrics"]["ulira/auc"] > 0.55
    assert entry["tests"][-1]["differs"]


@pytest.mark.slow
def test_the_riskiest_rows_are_the_planted_ones_and_a_retrain_protects_them(runs):
    options = "--model Retrain --forget.riskiest 0.02 --references 1"
    assert vestige("unlearn --original", runs / "original", options, "--out", runs / "risky") == 0
    named = manifest(runs / "risky")["requests"][0]["named"]
    assert np.mean([int(name[3:]) % 10 == 0 for name in named]) > 0.6
    ranked = {
        n: table(runs / "risky" / "exposure" / f"{n}.csv") for n in ("records", "classes", "people")
    }
    assert {row["id"][1:] for row in ranked["records"][: len(named)]} == set(named)
    assert len(ranked["classes"]) == 4
    assert float(ranked["people"][0]["exposure"]) > float(ranked["people"][-1]["exposure"])

    assert vestige("audit", runs / "risky", "--references 1 --out", runs / "risk") == 0
    before, after, _ = report(runs / "risk")["exposure"]
    assert before["forgotten"] > 0.9 > 0.3 > after["forgotten"]
    newly = table(runs / "risk" / "newly_exposed.csv")
    assert sum(row["model"] == "risky" for row in newly) == after["newly"]


@pytest.mark.parametrize(("folder", "pictures"), [("classes", 5), ("records", 2)])
def test_the_page_opens_in_a_browser_and_text_stays_text(runs, folder, pictures):
    from playwright.sync_api import sync_playwright

    assert [len(list((runs / folder / "figures").glob(f"*.{s}"))) for s in ("png", "pdf")] == [
        pictures
    ] * 2
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((runs / folder / "report.html").as_uri())
        assert [url for url in requests[1:] if not url.startswith("data:")] == []
        assert page.locator("script").count() == 0
        assert (NAME in page.inner_text("body")) == (folder == "classes")
        assert page.evaluate("[...document.images].filter(i => i.naturalWidth).length") == pictures
        assert "traces remain" in page.inner_text("#summary")
        assert folder == "classes" or "=1+" in page.inner_text("#records")
        assert page.pdf().startswith(b"%PDF")

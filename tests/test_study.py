import csv
import json
from dataclasses import replace

import fakes
import pytest
import yaml
from helpers import contents, history, manifest, mostly_slow, vestige
from test_datasets import FILES

from vestige import configs
from vestige.auditing.metrics import Diagnostics
from vestige.evaluation.grid import Grid, merged
from vestige.store import cache
from vestige.workflows import audit
from vestige.workflows.study import plan, study

STUDY = {
    "title": "<b>Mine</b>",
    "originals": {"digits": {"config": "digits", "model": {"epochs": 6}}},
    "requests": {"eight": {"classes": [8]}},
    "methods": {
        "DELETE": {"lr": 0.01},
        "idle_5%": {"model": "FineTune", "lr": 0.0},
        "unstable": {"model": "NegGrad", "lr": 1e3, "batch_size": 4, "stop": False},
    },
    "seeds": [0, 1],
    "references": 2,
}


def summary(folder):
    return json.loads((folder / "study.json").read_text())


def test_a_study_shards_resumes_survives_a_failure_and_ranks(tmp_path, empty_cache, capsys):
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(STUDY, sort_keys=False))
    out = tmp_path / "out"
    command = "study --config", tmp_path / "mine.yaml", "--out", out
    assert vestige(*command, "--dry_run") == 0
    assert " 4 references" in capsys.readouterr().out
    assert not out.exists()

    assert vestige(*command, "--shard 1/2") == 1
    assert summary(out)["pending"] == 1
    before = contents(out / "digits" / "seed-1" / "eight" / "DELETE")
    assert vestige(*command) == 1
    assert contents(out / "digits" / "seed-1" / "eight" / "DELETE") == before
    assert sum(entry.path.parent.name == "models" for entry in cache.entries()) == 4

    result = summary(out)
    assert [(f["method"], f["seed"]) for f in result["failures"]] == [
        ("unstable", 0),
        ("unstable", 1),
    ]
    rows = {row["name"]: row for row in result["tables"][0]["rows"]}
    assert [rows[name]["rank"] for name in STUDY["methods"]] == [1, 2, 3]
    reports = [
        json.loads(path.read_text()) for path in sorted(out.glob("*/*/*/audit*/report.json"))
    ]
    a, b = (report["candidates"][0]["metrics"]["lpr/gap"] for report in reports)
    assert rows["DELETE"]["mean"]["lpr/gap"] == pytest.approx((a + b) / 2)
    assert rows["DELETE"]["spread"]["lpr/gap"] == pytest.approx(abs(a - b) / 2**0.5)
    cell = out / "digits" / "seed-0" / "eight"
    rivals = audit(list(cell.glob("Retrain, *")), tmp_path / "rivals", references=0, html=False)
    budgets = json.loads((cell / "outcome.json").read_text())["budgets"]
    audited = {c["metrics"]["accuracy/test"] for c in rivals["candidates"]}
    assert sorted(set(budgets.values())) == pytest.approx(sorted(audited))
    assert 0.3 < rows["DELETE"]["mean"]["same_budget/test"] <= 1

    with (out / "results.csv").open() as file:
        assert [row["name"] for row in csv.DictReader(file)] == list(rows)
    assert r"idle\_5\%" in (out / "results.tex").read_text()
    assert "| 1 | DELETE |" in (out / "results.md").read_text("utf-8")
    assert ", 2 diverged |" in (out / "results.md").read_text("utf-8")
    assert "&lt;b&gt;Mine" in (out / "report.html").read_text("utf-8")
    assert (out / "figures" / "illusion.pdf").exists()


def test_the_riskiest_rows_get_a_retrain_of_the_same_cost(original, tmp_path):
    methods, requests = {"FineTune": {"lr": 0.01, "epochs": 1}}, {"risky": {"riskiest": 0.05}}
    options = {"references": 1, "curves": "accuracy", "pages": False}
    found = study(Grid(original=original, requests=requests, methods=methods, **options), tmp_path)
    assert not found["failures"]
    assert found["tables"][0]["rows"][-1]["mean"]["same_budget/test"] > 0.3


def test_a_method_is_qualified_on_an_existing_model_and_then_reused(original, tmp_path):
    options = "--config compare --references 1 --methods '{FineTune: {epochs: 1}}' --original"
    assert vestige("study", options, original, "--out", tmp_path / "study") == 0
    winner = tmp_path / "study" / "winners" / "model-rehearsal.yaml"
    request = "--forget.fraction 0.05 --references 0 --original", original
    assert vestige("unlearn --config", winner, *request, "--out", tmp_path / "later") == 0
    assert len(history(tmp_path / "later")) == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--methods.SSD '{rate: 1}'", "no option 'rate'"),
        ("--methods.Nope '{}'", "Nope"),
        ("--requests.x '{class: [1]}'", "unknown option"),
        ("--only [nope]", "'nope'"),
        ("--shard 2/2", "--shard"),
        ("--methods '{../up: {model: SSD}}'", "become folders"),
    ],
)
def test_a_bad_study_is_refused_before_any_work(tmp_path, refused, options, cause):
    assert cause in refused("study --config quickstart", options, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


PAPERS = [name for name in configs.names() if name.startswith(("studies/mi", "studies/regrow"))]


@pytest.mark.parametrize("name", PAPERS)
def test_every_cell_of_every_shipped_study_is_planned(name):
    config = yaml.safe_load(configs.find(name).read_text())
    Diagnostics(**config.pop("diagnostics", {}))
    assert plan(Grid(**config))["originals"] >= 3
    grid = Grid(**config, scale="reduced").scaled()
    for source in grid.sources():
        assert source.config["model"]["epochs"] <= 30


@pytest.mark.parametrize("name", mostly_slow(PAPERS, "studies/mirage/classes"))
def test_every_shipped_study_runs_at_toy_scale(name, tmp_path):
    """Its first original and its first request."""
    config = yaml.safe_load(configs.find(name).read_text())
    diagnostics = Diagnostics(**config.pop("diagnostics", {}))
    grid = Grid(**config, scale="reduced").scaled()
    first = next(name for name in ("cifar10", "cifar100", "1a") if name in grid.originals)
    dataset = "cifar100" if first == "cifar100" else "cifar10"
    toy = {
        "model": {"epochs": 1},
        "data": {"root": str(fakes.write(tmp_path / "data", FILES[dataset]()))},
    }
    short = {
        n: m | {"epochs": 2} if "SSD" not in n and "Fisher" not in n else m
        for n, m in grid.methods.items()
    }
    if "Fisher" in short:
        short |= {"Fisher": {"rows": 4}, "UNSIR": short["UNSIR"] | {"noise_rows": 2}}
    grid = replace(
        grid,
        originals={first: merged(grid.originals[first], toy)},
        requests=dict(list(grid.requests.items())[:1]),
        methods=short,
        seeds=grid.seeds[:1],
        references=1,
        pages=False,
    )
    result = study(grid, tmp_path / "out", diagnostics=diagnostics)
    assert result["failures"] == []
    assert len(result["tables"]) == max(len(grid.parties), 1)
    assert len(result["tables"][0]["rows"]) == len(grid.methods) + 2
    assert manifest(tmp_path / "out")["status"] == "done"

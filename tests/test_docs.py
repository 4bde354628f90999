import json
import re
import runpy
import shlex

import pytest
from helpers import ROOT, history, vestige

from vestige.commands.main import main


def commands(page):
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.strip()]


def test_the_readme_ends_in_a_receipt_and_shows_the_forgetting_illusion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = [args for program, *args in commands("README.md") if program == "vestige"]
    assert len(found) >= 3
    for args in found:
        assert main(args) == 0, args
    assert json.loads((tmp_path / "runs/clean/receipt.json").read_text())["verdict"] == "exact"
    assert vestige("verify runs/clean") == vestige("erase runs/clean") == 0
    rows = json.loads((tmp_path / "runs/quickstart/study.json").read_text())["tables"][0]["rows"]
    cleared = {row["name"] for row in rows if set(row["verdicts"]) & {"consistent", "exact"}}
    assert cleared == {"Retrain", "FastRetrain"}
    assert any(
        m["accuracy/forget"] < 0.05 and m["lpr/gap"] > 0.15 and m["accuracy/test"] > 0.9
        for m in (row["mean"] for row in rows)
    )


@pytest.mark.parametrize("example", ["own_table", "own_images"])
def test_the_python_examples_run_and_catch_the_residual(
    example, tmp_path, monkeypatch, empty_cache
):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(ROOT / "examples" / f"{example}.py"))["result"]
    assert result["verdict"] == "residual"
    assert not empty_cache.exists()


def test_the_method_of_the_manual_runs(original, tmp_path, monkeypatch):
    code = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL
    )[-1]
    (tmp_path / "my_method.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    options = "--model my_method.Flatten --model.strength 2 --forget.classes [8] --references 0"
    assert vestige("unlearn --original", original, options, "--out", tmp_path / "run") == 0
    first, *_, last = history(tmp_path / "run")
    assert (
        last["accuracy/forget"] < 0.5 < 0.8 < min(first["accuracy/forget"], last["accuracy/test"])
    )


def test_the_study_of_the_manual_is_valid(tmp_path):
    (grid,) = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text("utf-8"), re.DOTALL
    )
    (tmp_path / "grid.yaml").write_text(grid)
    assert vestige("study --dry_run --config", tmp_path / "grid.yaml") == 0


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\(([^)#:]+)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
                # As GitHub makes them: without punctuation.
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, (page, anchor)

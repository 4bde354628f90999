import re
import runpy
import shlex

import pytest
from helpers import ROOT

from vestige.commands.main import main


def commands(page):
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.strip()]


def test_every_readme_command_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = [args for program, *args in commands("README.md") if program == "vestige"]
    assert len(found) >= 3
    for args in found:
        assert main(args) == 0, args


@pytest.mark.parametrize("example", ["own_table", "own_images"])
def test_the_python_examples_run_and_catch_the_residual(
    example, tmp_path, monkeypatch, empty_cache
):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(ROOT / "examples" / f"{example}.py"))["result"]
    assert result["verdict"] == "residual"
    assert not empty_cache.exists()

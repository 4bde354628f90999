import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile

from helpers import ROOT, manifest, python

LAYERS = """commands workflows reporting callbacks evaluation recipes lightning_modules datamodules
networks auditing store core"""


def test_a_folder_imports_only_from_those_below_it():
    order = LAYERS.split()
    for at, folder in enumerate(order):
        for file in (ROOT / folder).rglob("*.py"):
            text, depth = file.read_text(), len(file.relative_to(ROOT).parts)
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.ImportFrom) and node.level == depth:
                    names = [node.module] if node.module else [a.name for a in node.names]
                    assert not {n.split(".")[0] for n in names} & set(order[:at]), file
            if folder == "auditing":
                assert not re.search(r"^(from|import) (lightning|pathlib|\.\.)", text, re.M), file


def test_help_imports_nothing_heavy():
    code = "from vestige.commands.main import main; import sys; main(['-h']); print(*sys.modules)"
    printed = python("-c", repr(code)).stdout
    assert "unlearn" in printed
    assert not {"torch", "numpy"} & set(printed.split())


def test_a_mistyped_path_is_reported_before_the_heavy_imports():
    commands = "verify nowhere", "unlearn --original=nowhere", "train --config digit"
    calls = "; ".join(f"assert main({command.split()}) == 2" for command in commands)
    code = f"from vestige.commands.main import main; import sys; {calls}; print(*sys.modules)"
    result = python("-c", repr(code))
    assert result.stderr.count("nowhere does not exist") == 2
    assert "torch" not in result.stdout.split()


def test_the_wheel_adds_one_name_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    junk = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, ignore=junk)
    python("-m build --wheel --no-isolation --outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["vestige"]
    shipped = {path.relative_to(site / "vestige") for path in site.glob("vestige/*/**/*.*")}
    for folder in [*LAYERS.split(), "configs"]:
        assert {p.relative_to(source) for p in (source / folder).rglob("*.*")} <= shipped

    script = """
import vestige.commands.main as m, sys
assert m.__file__.startswith(sys.argv[1]), m.__file__
for command in (
    "train --config digits --trainer.max_epochs 2 --out a",
    "unlearn --original a --model SCRUB --forget.classes [3] --references 1 --out b",
    "audit b --references 1 --out c",
):
    assert m.main(command.split()) == 0
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    subprocess.run([sys.executable, "-c", script, site], cwd=tmp_path, env=environment, check=True)
    assert manifest(tmp_path / "c")["status"] == "done"

"""Time each command for each kind of recipe, on a small input and on ten times as much.

Every command gets a process. Its time leaves out the imports, which only the CLI pays each time.
"""

import argparse
import contextlib
import importlib
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
TABLE = "--data Table --data.path train.csv --data.test_path held_out.csv --data.id row_id"
CUSTOMERS = f"{TABLE} --data.label churned --data.group customer_id"
TEXT = "--recipe TextClassifier --recipe.pretrained tiny-bert --recipe.epochs 3 --recipe.lr 3e-3"
# Kind: the example project that makes its data, and how it is trained.
KINDS = {
    "Bare network": ("trees", f"{CUSTOMERS} --network MLP --model.epochs 10"),
    "Recipe, boosted trees": ("trees", f"{CUSTOMERS} --recipe trees_recipe.Trees"),
    "LightningCLI": ("photos", "--lightning runs/lightning_logs/version_0/config.yaml"),
    "TextClassifier": (
        "reviews",
        f"{TABLE} --data.label topic --data.text body {TEXT} --recipe.batch_size 32",
    ),
}
VERBS = "train", "adopt", "unlearn", "verify", "audit", "erase"


def child(args):
    from vestige.commands.main import main

    for module in ("workflows", f"commands.{args[0]}"):
        importlib.import_module(f"vestige.{module}")
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        # A LightningCLI project that still has the rows is not exact, and `verify` says so.
        assert main(args) in (0, 3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps([time.perf_counter() - started, peak]))


def timed(command):
    """The command's own seconds, the process's other seconds, and its peak memory in GB."""
    env = os.environ | {"VESTIGE_CACHE": "cache"}
    started = time.perf_counter()
    arguments = [sys.executable, __file__, "--child", *command.split()]
    done = subprocess.run(arguments, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    seconds, peak = json.loads(done.stdout.splitlines()[-1])
    return seconds, time.perf_counter() - started - seconds, peak


def make(project, scale):
    sys.path.append(str(ROOT / "tests"))
    import toy_projects as toys

    sizes = {name: scale * getattr(toys, name) for name in ("TRAIN_PEOPLE", "HELD_OUT_PEOPLE")}
    sizes["IMAGES"] = {split: scale * count for split, count in toys.IMAGES.items()}
    with mock.patch.multiple(toys, **sizes), contextlib.redirect_stdout(io.StringIO()):
        getattr(toys, project)(Path.cwd())
    shutil.copytree(ROOT / "examples" / project, Path.cwd(), dirs_exist_ok=True)


def measure(training):
    yield timed(f"train {training} --out a")
    model = next(path for path in Path("a").iterdir() if path.stem in ("weights", "model"))
    for command in (
        f"adopt {training} --weights {model} --out b",
        "unlearn --original a --forget.ids [1,2,3,4,5,6,7,8,9,10] --out c",
        "verify c",
        "audit c --out d",
        "erase c --yes",
    ):
        yield timed(command)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=KINDS, default=KINDS)
    parser.add_argument("--scales", nargs="*", type=int, default=[1, 10])
    args = parser.parse_args()
    print("| Kind | Size |", " | ".join(VERBS), "| Start-up | Memory |\n|---|" + "--:|" * 9)
    for kind in args.only:
        for scale in args.scales:
            with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
                make(KINDS[kind][0], scale)
                seconds, start, peak = zip(*measure(KINDS[kind][1]), strict=True)
            cells = " | ".join(f"{one:.1f}" for one in (*seconds, sum(start) / len(start)))
            print(f"| {kind} | {scale}× | {cells} | {max(peak):.1f} GB |", flush=True)


if __name__ == "__main__":
    child(sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()

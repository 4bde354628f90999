"""Kill commands at random moments, repeat them, and compare with uninterrupted runs.

Usage: python tests/survivor.py FOLDER KILLS. Each command runs in a fork of this process, so the
imports are paid for once.
"""

import os
import random
import resource
import signal
import sys
import time
from pathlib import Path

import helpers
import torch
from helpers import history, manifest, report, same, weights

import vestige.commands.audit as _audit  # noqa: F401
import vestige.commands.train as _train  # noqa: F401
from vestige.recipes.resuming import Resumable

JOB = {
    "original": "train --config digits --network.dropout [0.2] --trainer.max_epochs 30",
    "run": "unlearn --original original --model SFTC --model.epochs 12 --stopping.margin 0 "
    "--stopping.utility_tolerance 1 --forget.classes [8] --references 3",
    "report": "audit run --references 4 --html false",
}


def start(folder, name, largest_file=None):
    if pid := os.fork():
        return pid
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    os.environ["VESTIGE_CACHE"] = str(folder / "cache")
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    code = helpers.vestige(JOB[name], "--trainer.accelerator cpu --out", name)
    sys.stdout.flush()
    os._exit(code)


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def assert_equal(a, b):
    for name in ("original", "run"):
        assert same(weights(a / name), weights(b / name)), name
        assert history(a / name) == history(b / name), name
        assert manifest(a / name)["stop_reason"] == manifest(b / name)["stop_reason"]
    for ours, theirs in zip(*(report(f / "report")["candidates"] for f in (a, b)), strict=True):
        assert (ours["metrics"], ours["tests"]) == (theirs["metrics"], theirs["tests"])


torch.set_num_threads(1)
Resumable.__init__.__defaults__ = (0.05,)
work, kills = Path(sys.argv[1]).resolve(), int(sys.argv[2])
seconds = {}
for name in JOB:
    started = time.monotonic()
    assert wait(start(work / "whole", name)) == 0
    seconds[name] = time.monotonic() - started

rng, landed, rounds = random.Random(0), 0, 0
while landed < kills:
    rounds += 1
    for name in JOB:
        for _ in range(2):
            pid = start(work / f"killed{rounds}", name)
            time.sleep(rng.uniform(0.05, 0.9) * seconds[name])
            os.kill(pid, signal.SIGKILL)
            landed += wait(pid) == -signal.SIGKILL
        assert wait(start(work / f"killed{rounds}", name)) == 0
    assert_equal(work / "whole", work / f"killed{rounds}")

for name in JOB:
    assert wait(start(work / "full", name, largest_file=40_000)) == 1, name
    twins = (
        [start(work / "full", name), start(work / "full", name)]
        if name == "report"
        else [start(work / "full", name)]
    )
    assert 0 in [wait(pid) for pid in twins]
assert_equal(work / "whole", work / "full")
print(f"{landed} kills and 3 full disks changed nothing.")

"""Time each command through the CLI and through Python. Usage: commands.py [DATA_FOLDER]"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from vestige.commands.main import main

JOBS = {"digits, a class": ("--config digits", "--forget.classes [8]")}
if len(sys.argv) > 1:
    root = Path(sys.argv[1]).resolve()
    JOBS["Location-30, 20%"] = (
        f"--config location30 --data.root {root}/dataset_location.tgz",
        "--forget.fraction 0.2",
    )
    JOBS["MNIST, a class"] = (f"--config mnist --data.root {root}/mnist", "--forget.classes [7]")


def in_process(args):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(args) == 0


def in_shell(args):
    subprocess.run(
        [Path(sys.executable).with_name("vestige"), *args], check=True, capture_output=True
    )


with contextlib.suppress(SystemExit):
    in_process(["audit", "--help"])
print(
    "| Job | Through | train | adopt | unlearn, cold | unlearn, again | audit |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)
for job, (training, request) in JOBS.items():
    for route, run in (("Python", in_process), ("CLI", in_shell)):
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
            os.environ["VESTIGE_CACHE"], cells = f"{work}/cache", []
            for command in (
                f"train {training} --out a",
                f"adopt {training} --weights a/weights.pt --out b",
                f"unlearn --original a --model FineTune --model.lr 0.05 {request} --out c",
                f"unlearn --original a --model SFTC --model.lr 0.0003 {request} --out d",
                "audit c --out e",
            ):
                started = time.perf_counter()
                run(command.split())
                cells.append(f"{time.perf_counter() - started:.1f}")
        print(f"| {job} | {route} |", " | ".join(cells), "|", flush=True)

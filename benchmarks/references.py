"""How an audit's time and memory grow with its references. Usage: references.py DATA_FOLDER"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNTS = (6, 16, 32, 64)
root = Path(sys.argv[1]).resolve()
JOBS = {
    "Location-30, 20%": (
        f"--config location30 --data.root {root}/dataset_location.tgz",
        "--forget.fraction 0.2",
    ),
    "MNIST, a class": (
        f"--config mnist --data.root {root}/mnist --network MLP --network.hidden [256,128] "
        "--data.train_rows 20000 --trainer.max_epochs 2",
        "--forget.classes [7]",
    ),
}


def run(command, folder, cache):
    """Seconds and peak gigabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [Path(sys.executable).with_name("vestige"), *command.split()],
        cwd=folder,
        env=os.environ | {"VESTIGE_CACHE": f"{folder}/{cache}"},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


for name, (training, request) in JOBS.items():
    with tempfile.TemporaryDirectory() as folder:
        run(f"train {training} --out a", folder, "cache")
        run(
            f"unlearn --original a --model Retrain {request} --references 0 --out b",
            folder,
            "cache",
        )
        for count in COUNTS:
            seconds, peak = run(
                f"audit b --references {count} --out {count}", folder, f"cache{count}"
            )
            print(f"| {name} | {count} | {seconds:.0f} s | {peak:.2f} GB |", flush=True)

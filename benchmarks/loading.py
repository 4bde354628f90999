"""Time and memory of loading full-size data. Usage: python benchmarks/loading.py [DATA_FOLDER]

The large files are generated, and need about 10 GB of temporary space.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

LOAD = """
import json, resource, sys, time
from vestige import datamodules
started = time.perf_counter()
data = getattr(datamodules, sys.argv[1])(**json.loads(sys.argv[2]))
data.inputs(data.rows.train[:64])
peak = next(l for l in open("/proc/self/status") if l.startswith("VmHWM")).split()[1]
print(time.perf_counter() - started, int(peak) / 2**20, len(data.records))
"""
# A read-only memory map does not count towards RLIMIT_DATA; everything allocated does.
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
from vestige.commands.main import main
sys.exit(main(sys.argv[1:]))
"""
SAMPLES = {
    "MNIST": "mnist",
    "CIFAR10": "cifar10-jpeg.tar.gz",
    "CIFAR100": "cifar100-png-subset.tar.gz",
    "BrainTumor": "brain-tumor-64px.zip",
    "COVID19": "covid19-64px.zip",
    "ModelNet10": "modelnet10-subset.zip",
    "Location30": "dataset_location.tgz",
}
rng = np.random.default_rng(0)


def texas(folder: Path) -> None:
    x = (rng.random((67330, 6169), np.float32) < 0.01).astype(np.uint8)
    y = rng.integers(100, size=len(x))
    folder.mkdir()
    line = np.full(2 * x.shape[1], ord(","), np.uint8)
    line[-1] = ord("\n")
    with (folder / "feats").open("wb") as file:
        for row in x:
            line[::2] = row + ord("0")
            file.write(line.tobytes())
    np.savetxt(folder / "labels", y + 1, "%d")
    np.savez(folder.with_suffix(".npz"), features=x.astype(np.int64), labels=np.eye(100)[y])


def yahoo(folder: Path) -> None:
    words = np.array([f"w{k}" for k in range(200_000)], object)
    texts = [" ".join(words[rng.zipf(1.2, 30) % len(words)]) for _ in range(100_003)]
    folder.mkdir()
    for name, rows in (("train", 1_400_000), ("test", 60_000)):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            picks = rng.integers(len(texts), size=(rows, 3)).tolist()
            lines = ([k % 10 + 1, *(texts[i] for i in pick)] for k, pick in enumerate(picks))
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(lines)


def table(path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "y", "city", *(f"x{k}" for k in range(20))])
        for k, row in enumerate(rng.normal(size=(500_000, 20)).round(4).tolist()):
            writer.writerow([k, k % 3, f"city {k % 7}", *row])


def images(folder: Path) -> None:
    for k in range(16000):
        (folder / str(k % 4)).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / str(k % 4) / f"{k}.png")


def measure(title: str, name: str, **options: object) -> None:
    command = [sys.executable, "-c", LOAD, name, json.dumps(options, default=str)]
    first, second = (subprocess.check_output(command, text=True).split() for _ in range(2))
    cells = f"{int(first[2]):,} | {float(first[0]):.1f} s | {float(first[1]):.2f} GB"
    print(f"| {title} | {cells} | {float(second[0]):.2f} s |", flush=True)


with tempfile.TemporaryDirectory() as temporary:
    work = Path(temporary)
    os.environ["VESTIGE_CACHE"] = str(work / "cache")
    print("| Data | Rows | First load | Peak memory | Second load |\n|---|--:|--:|--:|--:|")
    for name, file in SAMPLES.items() if len(sys.argv) > 1 else ():
        measure(f"{name} sample", name, root=Path(sys.argv[1]) / file)
    texas(work / "texas")
    measure("Texas-100, generated text", "Texas100", root=work / "texas")
    measure("Texas-100, generated int64 npz", "Texas100", root=work / "texas.npz")
    (work / "texas.npz").unlink()
    yahoo(work / "yahoo")
    measure("Yahoo, drawn from 1.46 million generated rows", "YahooAnswers", root=work / "yahoo")
    table(work / "table.csv")
    measure("Table of 23 columns, generated", "Table", path=work / "table.csv", label="y", id="id")
    images(work / "images")
    train = "train --data ImageFolder --data.size 256 --network MLP --network.hidden [4]"
    command = [*train.split(), "--trainer.max_epochs=1", "--out", work / "run"]
    subprocess.run(
        [sys.executable, "-c", CAPPED, *command, "--data.root", work / "images"], check=True
    )
    print("16,000 images, 2.9 GB when decoded, trained with allocations capped at 2 GB.")

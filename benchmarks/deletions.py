"""Weekly deletions. Usage: deletions.py DATA_FOLDER year|week|million"""

import contextlib
import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from adult import adult_rows, script
from weeks import COLUMNS, simulate, vestige

FILES = "--data.path train.csv --data.test_path held_out.csv"
TRAININGS = {
    "An MLP": "--network MLP --network.hidden [64] --model.epochs 3 --model.batch_size 128",
    "Boosted trees": "--recipe trees_recipe.Trees",
}
# Its training costs next to nothing, so that all the rest shows.
CHEAP = """
import numpy as np
from vestige.recipes import Recipe

class Cheap(Recipe):
    suffix = ".npy"
    def fit(self, rows, seed):
        return np.polyfit(rows.balance[:5000], rows.churned[:5000] == "yes", 1)
    def logits(self, model, rows):
        return np.polyval(model, rows.balance) - 0.5
    def save(self, model, path):
        np.save(path, model)
    def load(self, path):
        return np.load(path)
"""
MEASURED = """
import contextlib, io, sys, time
import pandas, pyarrow.parquet
from vestige.commands import main, unlearn
from vestige.datamodules import Table

def memory(name):
    return int(next(l for l in open("/proc/self/status") if l.startswith(name)).split()[1]) / 2**20

read, reading = Table.read, [0.0]
def timed(*args):
    started = time.perf_counter()
    records = read(*args)
    reading[0] += time.perf_counter() - started
    return records
Table.read, before, started = timed, memory("VmRSS"), time.perf_counter()
with contextlib.redirect_stdout(io.StringIO()):
    assert main.main(sys.argv[1:]) == 0
whole = time.perf_counter() - started
print(f"{whole:.1f} s, of which {reading[0]:.1f} s read the file; "
      f"{memory('VmHWM') - before:.2f} GB above the {before:.2f} GB of the imports")
"""


def year(root):
    """52 requests of 1 to 50 people, each verified."""
    for title, training in TRAININGS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            weeks = []
            for week in simulate(pd.concat(adult_rows(root)), training, 52, 50):
                vestige(f"verify {week.receipt['run']}")
                weeks.append(week)
            files = [
                Path(run, weeks[-1].receipt["model"]) for run in ("runs/week52", "runs/afresh")
            ]
            each = [1e6 * week.seconds / week.receipt["training_rows"] for week in weeks]
            statuses = Counter(p["status"] for week in weeks for p in week.receipt["people"])
            print(
                f"{title}: {dict(Counter(week.receipt['verdict'] for week in weeks))}, all "
                f"verified. {dict(statuses)}. The same bytes as a fresh training: "
                f"{files[0].read_bytes() == files[1].read_bytes()}. Microseconds a row: "
                f"{each[0]:.0f} in week 1 and {each[-1]:.0f} in week 52; medians of the first and "
                f"the last five weeks {median(each[:5]):.0f} and {median(each[-5:]):.0f}.",
                flush=True,
            )


def week(root):
    """A request of 50 people beside the user's own script, on the same rows with the same seed."""
    for name, file, weeks in (("trees", "model.joblib", 8), ("churn", "model.pt", 2)):
        module, (train, held_out) = importlib.import_module(name), adult_rows(root)
        train.to_csv("train.csv", index=False)
        held_out.to_csv("held_out.csv", index=False)
        script(module, f"--out {file}")
        recipe = f"--recipe {name}_recipe.{name.title()} --weights {file}"
        vestige(f"adopt {recipe} {COLUMNS} {FILES} --out {name}0")
        own, ours = [], []
        for number in range(1, weeks + 1):
            leavers = train.customer_id.drop_duplicates().sample(50, random_state=number)
            Path("leave.txt").write_text("\n".join(leavers))
            (train := train[~train.customer_id.isin(leavers)]).to_csv("train.csv", index=False)
            runs = f"--original {name}{number - 1} --out {name}{number}"
            own.append(seconds(script, module, f"--out {file}"))
            ours.append(seconds(vestige, f"unlearn --forget.groups leave.txt {runs}"))
        print(
            f"{name}: the script {np.mean(own):.2f} s, Vestige {np.mean(ours):.2f} s, "
            f"ratio {sum(ours) / sum(own):.2f}",
            flush=True,
        )


def million(_):
    """One request on a million rows, of which some are gone, new or changed, in a new order."""
    rng, count = np.random.default_rng(0), 1_010_000
    rows = pd.DataFrame({"row_id": [f"r{k}" for k in range(count)]})
    rows["customer_id"] = [f"customer-{k // 2}" for k in range(count)]
    rows["age"], rows["balance"] = rng.integers(18, 80, count), rng.normal(0, 1e3, count).round(2)
    rows["plan"] = rng.choice(["basic", "plus", "pro"], count)
    rows["churned"] = np.where(rows.balance + rng.normal(0, 500, count) > 0, "yes", "no")
    rows[:-10_000].to_csv("train.csv", index=False)
    Path("cheap.py").write_text(CHEAP)
    vestige(f"train --recipe cheap.Cheap {COLUMNS} --data.path train.csv --out week0")
    Path("leave.txt").write_text("\n".join(rows.customer_id[:100].unique()))
    rows.loc[rng.choice(count, 1000), "age"] = 90
    rows[50:].sample(frac=1, random_state=0).to_csv("train.csv", index=False)
    command = "unlearn --original week0 --forget.groups leave.txt --out week1"
    subprocess.run([sys.executable, "-c", MEASURED, *command.split()], check=True)


def seconds(function, *args):
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        os.environ["VESTIGE_CACHE"] = f"{work}/cache"
        {"year": year, "week": week, "million": million}[sys.argv[2]](root)

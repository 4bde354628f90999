"""Adult as a table of customers with two rows each, and the example projects that train on it."""

import contextlib
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
sys.path += [str(EXAMPLES / name) for name in ("churn", "trees", "reviews")]


def adult_rows(root):
    """The training rows and the held-out ones."""
    with zipfile.ZipFile(root / "adult.zip") as archive:
        parts = [
            pd.read_csv(archive.open(name), skipinitialspace=True, na_values="?")
            for name in ("adult.data", "adult.test")
        ]
    rows = pd.concat(parts, ignore_index=True)
    rows["churned"] = np.where(rows.pop("Y").str.startswith(">"), "yes", "no")
    rows = rows.assign(row_id=rows.index, customer_id=[f"c{k // 2}" for k in rows.index])
    return rows[: len(parts[0]) - 1], rows[len(parts[0]) + 1 :]


def script(module, options):
    sys.argv = ["", "--train", "train.csv", "--held-out", "held_out.csv", *options.split()]
    with contextlib.redirect_stdout(io.StringIO()):
        module.main()

"""A small table of customers, and the commands around it. All work in the current folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import vestige

COLUMNS = "--data Table --data.label churned --data.id row_id --data.group customer_id"
FILES = "--data.path train.csv --data.test_path held_out.csv"
BUILT_IN = "--model.epochs 2 --network MLP --network.hidden [8]"
OWN = "--recipe own_recipes.Seeded"


def customers(count=600):
    """Customer `cN` has the rows `r3N` to `r3N+2`."""
    rng = np.random.default_rng(0)
    age, salary = rng.integers(18, 80, count), rng.normal(50e3, 15e3, count).round()
    risk = (salary - 50e3) / 15e3 + (age - 50) / 40 + rng.normal(0, 0.4, count)
    return pd.DataFrame(
        {
            "row_id": [f"r{k}" for k in range(count)],
            "customer_id": [f"c{k // 3}" for k in range(count)],
            "age": age,
            "salary": salary,
            "plan": rng.choice(["basic", "plus", "pro"], count),
            "churned": np.where(risk > 0, "yes", "no"),
        }
    )


def save(train, held_out=None):
    train.to_csv("train.csv", index=False)
    if held_out is not None:
        held_out.to_csv("held_out.csv", index=False)


def start(training=BUILT_IN, rows=None):
    """Trains `runs/0` on c0 to c149, and returns their rows. c150 to c199 are held out."""
    rows = customers() if rows is None else rows
    save(rows[:450], rows[450:])
    assert vestige("train", COLUMNS, FILES, training, "--out runs/0") == 0
    return rows[:450]


def without(rows, *people):
    return rows[~rows.customer_id.isin(people)]


def request(number, *people):
    names = ",".join(people)
    return f"unlearn --original runs/{number - 1} --out runs/{number} --forget.groups [{names}]"


def forget(number, *people, options=""):
    assert vestige(request(number, *people), options) == 0
    return receipt(number)


def receipt(number):
    file = Path(f"runs/{number}/receipt.json")
    return json.loads(file.read_text("utf-8")) if file.exists() else None


def statuses(found):
    return {person["name"]: person["status"] for person in found["people"]}

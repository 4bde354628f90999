"""A stream of weekly requests on a table that keeps changing, through the CLI's entry point."""

import contextlib
import io
import json
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vestige.commands.main import main

COLUMNS = "--data Table --data.label churned --data.id row_id --data.group customer_id"


@dataclass
class Week:
    receipt: dict
    seconds: float
    returned: set


def vestige(command):
    with contextlib.redirect_stdout(io.StringIO()) as said:
        code = main(command.split())
    assert code == 0, f"{command}: exit {code}: {said.getvalue()}"


def simulate(everyone, training, count, most, seed=0):
    """Works in the current folder, and ends with a model trained afresh in `runs/afresh`.

    A fifth of the people join on the way. Every other week, a request's rows are erased before it
    is run. Those of earlier requests are erased later, and some come back for a week.
    """
    rng = np.random.default_rng(seed)
    people = rng.permutation(everyone.customer_id.unique().tolist())
    joining = np.array_split(people[: len(people) // 5], count)
    rows = everyone[~everyone.customer_id.isin(np.concatenate(joining))]
    rows.to_csv("week0.csv", index=False)
    vestige(f"train {COLUMNS} --data.path week0.csv {training} --out runs/week0")
    forgotten = []
    for week in range(1, count + 1):
        rows = pd.concat([rows, everyone[everyone.customer_id.isin(joining[week - 1])]])
        rows.loc[rng.choice(rows.index, 3), "age"] += 1
        if week % 3 == 0:
            rows = rows.sample(frac=1, random_state=week)
        asking = rng.choice(rows.customer_id.unique().tolist(), rng.integers(1, most + 1), False)
        tickets = [f"PRIV-{week}{k:02}" for k in range(len(asking))]
        pd.DataFrame({"ticket": tickets, "customer_id": asking}).to_csv("leave.csv", index=False)
        returned = set(rng.choice(forgotten, 2).tolist()) if forgotten and week % 4 < 2 else set()
        kept = rows[~rows.customer_id.isin(asking)]
        export = [kept if week % 2 else rows, everyone[everyone.customer_id.isin(returned)]]
        pd.concat(export).to_csv(f"week{week}.csv", index=False)
        Path(f"week{week - 1}.csv").unlink()
        # Someone who joins and leaves within the week is then in no file at all.
        request = (
            f"--forget.groups leave.csv --forget.allow_unknown true --data.path week{week}.csv"
        )
        started = time.perf_counter()
        vestige(f"unlearn --original runs/week{week - 1} {request} --out runs/week{week}")
        seconds = time.perf_counter() - started
        receipt = json.loads(Path(f"runs/week{week}/receipt.json").read_text("utf-8"))
        rows, forgotten = kept, forgotten + asking.tolist()
        yield Week(receipt, seconds, returned)
    rows.to_csv("retained.csv", index=False)
    vestige(f"train {COLUMNS} --data.path retained.csv {training} --out runs/afresh")

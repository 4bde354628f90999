"""Every method with its defaults, on six tasks: for a class, and for 5% of the records."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib import rc_context
from tasks import QUIET, log, logged, task

from vestige import lightning_modules
from vestige.core.errors import InputError
from vestige.core.settings import class_path
from vestige.datamodules import Request
from vestige.evaluation.observe import logits_of
from vestige.recipes.trained import Trained
from vestige.reporting.style import STYLE, panels
from vestige.workflows import audit, train, unlearn

MLP = "vestige.networks.MLP"
TASKS = {
    "Dense": {
        "config": "covid19",
        "data": {"size": 16, "test_fraction": 0.5},
        "network": {"class_path": MLP, "hidden": [128, 64]},
        "model": {"epochs": 20, "lr": 0.001},
    },
    "Conv": {
        "config": "brain_tumor",
        "data": {"size": 16, "train_rows": 1500},
        "network": {"channels": [8, 16, 24]},
        "model": {"epochs": 12},
    },
    "Text": {
        "config": "yahoo_answers",
        "data": {"vocabulary": 1500, "train_rows": 5000},
        "network": {"hidden": [64], "dropout": [0.2]},
        "model": {"epochs": 10, "lr": 0.002},
    },
    "Transformer": {
        "config": "cifar10",
        "data": {"train_rows": 2500, "test_rows": 3000, "flip": False, "shift": 0},
        "network": {"class_path": "tasks.Transformer"},
        "model": {"epochs": 10, "batch_size": 64, "lr": 0.003},
    },
    "Adult": {
        "config": "adult",
        "data": {"train_rows": 5000, "label": "relationship"},
        "network": {"hidden": [128, 64]},
        "model": {"epochs": 15, "lr": 0.002},
    },
    "Location-30": {
        "config": "location30",
        "data": {"test_fraction": 0.5},
        "network": {"hidden": [192, 96, 64]},
        "model": {"epochs": 25, "lr": 0.002, "weight_decay": 0.0001},
    },
}
METHODS = {
    name: cls
    for name in lightning_modules.__all__
    if hasattr(cls := getattr(lightning_modules, name), "kinds")
    if not (name.endswith("Unlearner") or name.startswith("Mirage"))
}


def accuracies(network, data):
    """On the audit rows: test accuracy, and a class's on training or held-out rows, if higher."""
    test = np.intersect1d(data.held_out()[1], data.rows.test)
    gone = np.isin(data.records.y[test], data.rows.classes)
    sides = test[~gone], test[gone], data.monitor_and_audit(data.rows.forget)[1]
    found = [
        100 * np.mean(logits_of(network, data, rows).argmax(1) == data.records.y[rows])
        for rows in sides
        if len(rows)
    ]
    return found[0], max(found[1:])


def measure(args, name, kind):
    folder = args.out / name
    data, network, model = task(args.data, args.out, **TASKS[name])
    train(data, network, folder / "original", model=model, seed=args.seed, trainer=QUIET)
    original = Trained.open(folder / "original")
    request = Request(fraction=0.05, seed=args.seed)
    if kind == "classes":
        request = Request(classes=[args.seed % data.num_classes])
    asked, runs, results = data.forgetting(request), [], {}
    before = accuracies(original.network(), asked)
    for method, cls in ((n, cls) for n, cls in METHODS.items() if kind in cls.kinds):
        # Only a stopping rule needs the attacks after each epoch.
        ascends = kind == "records" and method in ("NegGrad", "NegGradPlus", "SCRUB")
        options = {"curves": "membership"} if ascends else {"curves": "accuracy", "references": 0}
        spec, out = {"class_path": class_path(cls)}, folder / kind / method
        try:
            run = unlearn(
                original, spec, request, out, trainer=QUIET, seed=args.seed + 1, **options
            )
        except InputError as error:
            print(f"{name}, {kind}: {error}", flush=True)
            continue
        test, left = accuracies(Trained.open(out).network(), asked)
        results[method] = {"change": test - before[0], "left": left, **run.manifest.cost.plain()}
        print(f"{name}, {kind}, {method}: {test - before[0]:+.1f} / {left:.0f}", flush=True)
        runs.append(out)
    if kind == "records":
        for entry in audit(runs, folder / "audit", html=False, trainer=QUIET)["candidates"]:
            results[entry["name"]]["trace"] = entry["metrics"].get("trace/share")
    return {"task": name, "kind": kind, "before": before, "methods": results}


def table(rows, cell):
    tasks = [name for name in TASKS if name in set(rows.task)]
    print(f"| Method | {' | '.join(tasks)} | Cost |", "|---|" + "--:|" * (len(tasks) + 1), sep="\n")
    for method, own in sorted(
        rows.groupby("method"), key=lambda g: (not METHODS[g[0]].exact, g[0].lower())
    ):
        cells = {row.task: cell(row) for row in own.itertuples()}
        cost = f"{own.share_of_retrain.median():.2f}"
        print(f"| `{method}` | {' | '.join(cells.get(name, '') for name in tasks)} | {cost} |")


def plot(records, path):
    points = records.groupby("method")[["share_of_retrain", "trace"]].median()
    with rc_context(STYLE):
        figure, (ax,) = panels(1, height=4.2)
        figure.set_figwidth(7)
        for method, (cost, trace) in points.iterrows():
            colour = "#1b7f3b" if METHODS[method].exact else "#555555"
            ax.plot(cost, 100 * trace, "o", color=colour)
            near = points[(points.trace - trace).abs() < 0.08].share_of_retrain / cost
            side = -1 if near.between(1.001, 1.15).any() else 1
            place = {"textcoords": "offset points", "ha": "left" if side > 0 else "right"}
            ax.annotate(method, (cost, 100 * trace), (5 * side, -3), color=colour, **place)
        ax.axhspan(-25, 25, color="#1b7f3b", alpha=0.08, lw=0)
        ax.set(xscale="log", xlabel="Cost, in retrains", ylabel="Trace that remains, %")
        ax.xaxis.set_major_formatter("{x:g}")
        figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds the datasets.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="*", choices=TASKS, default=TASKS)
    parser.add_argument("--kinds", nargs="*", default=["classes", "records"])
    parser.add_argument("--seed", type=int, default=6, help="It picks the class too.")
    args = parser.parse_args()
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "log.jsonl"
    for kind in args.kinds:
        for name in args.only:
            if not any((one["task"], one["kind"]) == (name, kind) for one in logged(path)):
                log(path, **measure(args, name, kind))

    rows = pd.DataFrame(
        {"task": one["task"], "kind": one["kind"], "method": method, **result}
        for one in logged(path)
        for method, result in one["methods"].items()
    )
    classes, records = (rows[rows.kind == kind] for kind in ("classes", "records"))
    print({(one["task"], one["kind"]): one["before"] for one in logged(path)})
    print(f"Largest loss of test accuracy: {-rows.change.min():.1f} points")
    if len(classes):
        print(f"Class under 10%: {(classes.left < 10).sum()} of {len(classes)} pairs")
        table(classes, lambda row: f"{row.change:+.1f} / {row.left:.0f}")
    if len(records):
        table(records, lambda row: f"{row.change:+.1f} / {100 * row.trace:.0f}".replace("nan", "–"))
        plot(records, args.out / "methods.png")


if __name__ == "__main__":
    main()

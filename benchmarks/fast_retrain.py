"""FastRetrain beside Retrain, each with 20 training rows forgotten, on one thread."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from tasks import QUIET, log, logged, task

from vestige.evaluation.observe import logits_of
from vestige.recipes import BuiltInTraining
from vestige.recipes.trainers import fit, side_trainer

TASKS = {
    "Location-30": {"config": "location30"},
    "Adult": {"config": "adult", "model": {"epochs": 20, "batch_size": 128, "schedule": "cosine"}},
    "COVID-19": {"config": "covid19", "data": {"size": 32}},
    "Brain Tumor": {"config": "brain_tumor", "data": {"size": 32}},
    "CIFAR-10": {
        "config": "cifar10",
        "data": {"train_rows": 8000},
        "network": {"channels": [16, 32, 64]},
    },
}


def measure(recipe, data, method, seed):
    """An exact method inherits nothing, so an untrained network can stand in for the original."""
    options = recipe.model if method == "Retrain" else {}
    spec = {"class_path": f"vestige.lightning_modules.{method}", "init_args": options}
    module, fed = recipe.unlearner(spec, recipe.new_network(data, 0), data, seed)
    trainer, started = side_trainer(QUIET, method), time.perf_counter()
    fit(trainer, module, fed)
    seconds, test = time.perf_counter() - started, data.rows.test
    right = logits_of(module.network, data, test).argmax(1) == data.records.y[test]
    return {"accuracy": 100 * np.mean(right), "flops": module.meter.flops, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds the datasets.")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="*", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", nargs="*", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "log.jsonl"
    for name in args.only:
        data, network, model = task(args.data, args.out, **TASKS[name])
        recipe = BuiltInTraining.of(data, network, model, {}, 0)
        for seed in args.seeds:
            request = data.forgetting(fraction=20 / len(data.rows.train), seed=seed)
            # The first run of a process pays for imports.
            measure(BuiltInTraining.of(data, network, {"epochs": 0}, {}, 0), request, "Retrain", 0)
            for method in ("FastRetrain", "Retrain"):
                key = {"task": name, "seed": seed, "method": method}
                if not any(key.items() <= done.items() for done in logged(path)):
                    log(path, **key, **measure(recipe, request, method, seed))

    print("| Data | Retrain | FastRetrain | Operations | Seconds | Retrain's seconds |")
    for name, rows in pd.DataFrame(logged(path)).groupby("task", sort=False):
        full, fast = (rows[rows.method == method] for method in ("Retrain", "FastRetrain"))
        cells = [f"{one.accuracy.mean():.1f} ± {one.accuracy.std():.1f}" for one in (full, fast)]
        cells += [f"{fast[cost].mean() / full[cost].mean():.0%}" for cost in ("flops", "seconds")]
        print(f"| {name} | {' | '.join(cells)} | {full.seconds.mean():.1f} |")


if __name__ == "__main__":
    main()

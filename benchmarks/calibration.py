"""How often the verdict is right, on models whose truth is known.

Each trial trains an original, six references and one more independent retrain, all with new seeds,
and then audits that retrain and five fakes.
"""

import argparse
import copy
import json
import os
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from vestige import datamodules
from vestige.evaluation import controls
from vestige.evaluation.auditor import Auditor
from vestige.evaluation.references import train_all
from vestige.lightning_modules import Classifier
from vestige.recipes import BuiltInTraining
from vestige.recipes.trainers import fit, side_trainer

CPU = {"accelerator": "cpu", "enable_progress_bar": False}
CIFAR = {"root": "cifar10-jpeg.tar.gz", "flip": False, "shift": 0, "train_rows": 10000}
COSINE = {"schedule": "cosine", "batch_size": 128}
# Name: the DataModule, its options, the MLP's widths, the recipe, and the share to forget.
SETTINGS = {
    "digits": ("Digits", {}, [128, 64], {"epochs": 60, "lr": 3e-3, "weight_decay": 2e-3}, 0.2),
    "mnist": (
        "MNIST",
        {"root": "mnist", "train_rows": 15000},
        [256, 128],
        {"epochs": 12, "lr": 2e-3, **COSINE},
        0.2,
    ),
    "location30": (
        "Location30",
        {"root": "dataset_location.tgz", "test_fraction": 0.4},
        [256, 128],
        {"epochs": 30},
        0.2,
    ),
    "cifar10": ("CIFAR10", CIFAR, [128, 128], {"epochs": 15, "lr": 1e-3, **COSINE}, 0.3),
}


def shrunk(recipe, data, original, seed):
    """Half the original's weights and half new ones, then a fifth of a retrain."""
    network, fresh = copy.deepcopy(original), recipe.new_network(data, seed)
    for weight, new in zip(network.parameters(), fresh.parameters(), strict=True):
        weight.data.lerp_(new.data, 0.5)
    options = recipe.model | {"epochs": max(1, round(recipe.model["epochs"] / 5))}
    fit(side_trainer(CPU, ""), Classifier(network, seed=seed, **options), data)
    return network.eval()


def examination(folder, name, kind, seed):
    cls, options, hidden, model, share = SETTINGS[name]
    options = options | ({"root": folder / options["root"]} if "root" in options else {})
    if (name, kind) == ("mnist", "classes"):
        # All of it, for as many steps. Records are remembered only after more epochs.
        options, model = options | {"train_rows": None}, model | {"epochs": 3}
    whole = getattr(datamodules, cls)(**options, split_seed=seed)
    label = whole.records.classes[np.random.default_rng(seed).integers(whole.num_classes)]
    data = whole.forgetting(
        **{"classes": [label]} if kind == "classes" else {"fraction": share, "seed": seed}
    )
    network = {"class_path": "vestige.networks.MLP", "init_args": {"hidden": hidden}}
    recipe = BuiltInTraining(data={}, network=network, model=model, seed=seed)
    jobs = [
        (whole.rows.train, seed * 100),
        *((data.rows.retain, seed * 100 + k) for k in range(1, 8)),
    ]
    original, retrain, *references = (r.network for r in train_all(recipe, data, jobs, CPU, ""))
    candidates = {
        "retrain": retrain,
        "original": original,
        "rescaled logits": controls.rescaled(original, "head", 0.3),
        "last-layer LEACE": controls.erased(original, "head", data),
        "shrink 0.5": shrunk(recipe, data, original, seed * 100 + 9),
    }
    if kind == "classes":
        candidates["masked logit"] = controls.masked(original, "head", data.rows.classes)
    return Auditor(data, original, references), candidates


def trial(folder, name, kind, seed):
    torch.set_num_threads(1)
    auditor, candidates = examination(folder, name, kind, seed)
    result = {"data": name, "kind": kind, "seed": seed, "models": {}}
    result["rows"] = [len(auditor.eval_set.forget), len(auditor.eval_set.unseen_like_forget)]
    for candidate, network in candidates.items():
        result["models"][candidate] = asdict(auditor.judge(auditor.observe(network)))
    if kind == "records":
        metrics = auditor.metrics(auditor.controls["original"], auditor.retrains)
        result["tpr"] = {key: value for key, value in metrics.items() if key.endswith("_at_1pct")}
    return result


def summarise(results):
    groups = defaultdict(list)
    for result in sorted(results, key=lambda r: (r["kind"], list(SETTINGS).index(r["data"]))):
        groups[result["kind"], result["data"]].append(result)
    names = [
        "retrain",
        "original",
        "masked logit",
        "last-layer LEACE",
        "rescaled logits",
        "shrink 0.5",
    ]
    print("Each cell counts consistent / inconclusive / residual.\n")
    print(
        "| Request | Data | Audit rows a side |",
        " | ".join(names),
        "|\n|---|---|--:|" + ":-:|" * len(names),
    )
    for (kind, name), trials in groups.items():
        cells = []
        for model in names:
            counts = Counter(t["models"][model]["verdict"] for t in trials if model in t["models"])
            cells.append(
                "/".join(str(counts[v]) for v in ("consistent", "inconclusive", "residual"))
                if counts
                else ""
            )
        rows = int(np.median([min(t["rows"]) for t in trials]))
        print(f"| {kind} | {name} | {rows:,} |", " | ".join(cells), "|")
    print("\nResidual, among the trials where the original is:")
    caught = [r["models"] for r in results if r["models"]["original"]["verdict"] == "residual"]
    for model in names[2:]:
        verdicts = [models[model]["verdict"] for models in caught if model in models]
        print(f"  {model}: {verdicts.count('residual')} of {len(verdicts)}")
    print("\nMean TPR at 1% FPR on the original:")
    for (_, name), trials in groups.items():
        if rates := [t["tpr"] for t in trials if t.get("tpr")]:
            means = (
                f"{key.split('/')[0]} {np.mean([r[key] for r in rates]):.3f}" for key in rates[0]
            )
            print(f"  {name}:", ", ".join(means))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds the datasets.")
    parser.add_argument("--trials", type=int, default=10, help="For each dataset and request kind.")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", nargs="+", default=list(SETTINGS), choices=SETTINGS)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--log", type=Path, default=Path(os.devnull), help="Gets each trial as JSON."
    )
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.trials)
    jobs = [(n, k, s) for s in seeds for n in args.only[::-1] for k in ("classes", "records")]
    results = []
    with tempfile.TemporaryDirectory() as cache, args.log.open("w") as log:
        os.environ.setdefault("VESTIGE_CACHE", cache)
        os.environ["OMP_NUM_THREADS"] = "1"
        with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
            for done in as_completed([pool.submit(trial, args.data, *job) for job in jobs]):
                results.append(done.result())
                print(json.dumps(results[-1]), file=log, flush=True)
    summarise(results)


if __name__ == "__main__":
    main()

"""How often the verdict is right, on models whose truth is known.

Each trial removes one request on its own, trains its references and its candidates with new seeds,
and judges the candidates by the tests alone. Odd seeds ask for people, and even ones for records.
"""

import argparse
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
from trials import Trial

from vestige.auditing import Undefined
from vestige.auditing.membership import attack_metrics
from vestige.evaluation.auditor import Auditor
from vestige.evaluation.looks import looks

# Name: the task, and the rows to forget. None asks for a class.
LINES = {
    "location-5": ("Location-30", 5),
    "location-20": ("Location-30", 20),
    "location-people": ("Location-30", 100),
    "mnist-100": ("MNIST", 100),
    "cifar-100": ("CIFAR-10", 100),
    "location-1": ("Location-30, small", 1),
    "location-300": ("Location-30, small", 300),
    "adult-300": ("Adult", 300),
    "conv-100": ("CIFAR-10 at 16 px, conv", 100),
    "location-class": ("Location-30, small", None),
    "mnist-class": ("MNIST, small", None),
    "cifar-class": ("CIFAR-10", None),
    "conv-class": ("Digits, conv", None),
}
STRANGERS = ["retrain", "a fifth of the epochs", "another optimiser"]
SHOWN_FAKES = ["original", "half reset"]
VERDICTS = "consistent", "inconclusive", "residual"


def audit(trial, candidates):
    """Classes get `--references auto`, and each candidate stops as it would on its own."""
    steps = looks("auto" if trial.size is None else 6)
    auditor = Auditor(trial.data, trial.originals[0], trial.references(steps[0][0]))
    auditor.sweeps = trial.recipe.model["epochs"]
    auditor.forest = Undefined("it plays no part in a verdict")
    waiting = {
        name: auditor.controls.get(name) or auditor.observe(network)
        for name, network in candidates.items()
    }
    found = {}
    for step in steps:
        auditor.look_again(trial.references(step[0]), step[1])
        for name, outputs in list(waiting.items()):
            judged = auditor.judge(outputs)
            if step is steps[-1] or not judged.needs_references:
                found[name] = asdict(judged) | {"references": step[0]}
                del waiting[name]
        if not waiting:
            return auditor, found


def run(folder, line, seed):
    torch.set_num_threads(1)
    (task, size), result = LINES[line], {"line": line, "seed": seed}
    people = line == "location-people" or (seed % 2 == 1 and size not in (None, 1))
    trial = Trial(folder, task, size, people, seed)
    if line == "location-people":
        kept, result["kept"] = trial.kept_one()
        candidates = {"retrain": trial.retrain, "kept one": kept}
    else:
        candidates = trial.strangers() | trial.fakes()
    auditor, result["models"] = audit(trial, candidates)
    if size:
        rates = attack_metrics(auditor.eval_set, auditor.controls["original"], auditor.retrains)
        result["attacks"] = dict(rates)
    return result


def counts(models):
    found = Counter(model["verdict"] for model in models)
    return "/".join(str(found[verdict]) for verdict in VERDICTS) if models else ""


def covered(models, truth):
    traces = [model["trace"] for model in models if model["trace"]]
    return f"{sum(t['low'] <= truth <= t['high'] for t in traces)} of {len(traces)}"


def summarise(results):
    lines, pooled = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    for result in results:
        for name, model in result["models"].items():
            lines[result["line"]][name].append(model)
            pooled[name].append(model)
    fakes = [name for name in pooled if name not in STRANGERS]
    columns = [*STRANGERS, *SHOWN_FAKES]
    print("Each cell counts consistent / inconclusive / residual.\n")
    print("| Data | Rows |", " | ".join(columns), "| other fakes | covers 0 | covers 1 |")
    print("|---|--:|" + ":-:|" * (len(columns) + 3))
    for line in (line for line in LINES if line in lines):
        (task, size), models = LINES[line], lines[line]
        others = [model for name in fakes if name not in columns for model in models[name]]
        cells = [counts(some) for some in (*(models[name] for name in columns), others)]
        cells += [covered(models["retrain"], 0), covered(models["second original"], 1)]
        print(f"| {task} | {size or 'class'} |", " | ".join(cells), "|")
    print(
        "\nPooled:", *(f"  {name}: {counts(models)}" for name, models in pooled.items()), sep="\n"
    )
    print("Covers 0:", covered(pooled["retrain"], 0))
    print("Covers 1:", covered(pooled["second original"], 1))
    named = [(r["kept"], r["models"]["kept one"]["exposed"]) for r in results if "kept" in r]
    right, wrong = sum(k in e for k, e in named), sum(bool(set(e) - {k}) for k, e in named)
    print(f"The kept person is named in {right} of {len(named)} trials, and another in {wrong}.")
    rates = defaultdict(list)
    for result in results:
        for attack in ("loss", "rmia", "lira", "margin"):
            if (rate := result.get("attacks", {}).get(f"{attack}/tpr_at_1pct")) is not None:
                rates[result["line"], attack].append(rate)
    for (line, attack), some in sorted(rates.items()):
        print(f"{line}: {attack} finds {np.mean(some):.1%} of the rows at 1% false positives")
    for line, models in lines.items():
        if LINES[line][1] is None:
            used = np.mean([model["references"] for model in models["retrain"]])
            print(f"{line}: {used:.1f} references for a retrain, on average")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds the datasets.")
    parser.add_argument("--trials", type=int, default=40, help="For each line.")
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--only", nargs="+", default=list(LINES), choices=LINES)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--log", type=Path, help="Gets each trial as JSON. A later run goes on.")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.trials)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("VESTIGE_CACHE", scratch)
        os.environ["OMP_NUM_THREADS"] = "1"
        with (args.log or Path(scratch, "log")).open("a+") as log:
            log.seek(0)
            results = {(r["line"], r["seed"]): r for r in map(json.loads, log)}
            jobs = [(line, seed) for seed in seeds for line in args.only]
            with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
                todo = {
                    pool.submit(run, args.data, *job): job for job in jobs if job not in results
                }
                for done in as_completed(todo):
                    results[todo[done]] = done.result()
                    print(json.dumps(done.result()), file=log, flush=True)
    summarise([results[job] for job in jobs])


if __name__ == "__main__":
    main()

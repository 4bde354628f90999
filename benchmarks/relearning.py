"""The relearning attack at its full size and sized to the recipe, on the calibration's trials."""

import argparse
from pathlib import Path

import pandas as pd
import torch
from calibration import LINES, STRANGERS
from tasks import log, logged
from trials import Trial

from vestige.auditing import Undefined
from vestige.evaluation.auditor import Auditor

FIRST_SEED = 3000
USUAL = ["location-20", "cifar-100", "conv-100", "mnist-class", "cifar-class", "conv-class"]


def measure(folder, line, seed):
    task, size = LINES[line]
    trial = Trial(folder, task, size, bool(size) and seed % 2 == 1, seed)
    models, references = trial.strangers() | trial.fakes(), trial.references(6)
    for attack, sweeps in (("full", None), ("sized", trial.recipe.model["epochs"])):
        auditor = Auditor(trial.data, trial.originals[0], references, sweeps=sweeps)
        auditor.forest = Undefined("it plays no part in a verdict")
        for name, network in models.items():
            judged = auditor.judge(auditor.controls.get(name) or auditor.observe(network))
            tests = [test for test in judged.tests if "relearn" in test.name]
            yield {
                "attack": attack,
                "model": "stranger" if name in STRANGERS else "fake",
                "relearning accuses": any(test.accuses for test in tests),
                "residual": judged.verdict == "residual",
                "consistent": judged.verdict == "consistent",
                "largest z": max((abs(test.gap) / test.error for test in tests), default=0),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds the datasets.")
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--only", nargs="*", choices=LINES, default=USUAL)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for seed in range(FIRST_SEED, FIRST_SEED + args.trials):
        for line in args.only:
            if not any((one["line"], one["seed"]) == (line, seed) for one in logged(args.log)):
                log(args.log, line=line, seed=seed, rows=list(measure(args.data, line, seed)))
    rows = pd.DataFrame(
        row | {"request": "records" if LINES[one["line"]][1] else "class", "models": 1}
        for one in logged(args.log)
        for row in one["rows"]
    )
    counts = dict.fromkeys(["models", "relearning accuses", "residual", "consistent"], "sum")
    found = rows.groupby(["request", "model", "attack"]).agg(counts | {"largest z": "median"})
    print(found.round(1).to_string())


if __name__ == "__main__":
    main()

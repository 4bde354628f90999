"""Every method with its shipped settings, on an MNIST class and on 20% of Location-30."""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
import yaml

from vestige import configs, lightning_modules
from vestige.core.errors import RunError
from vestige.core.settings import class_path, instantiate
from vestige.datamodules import DataModule, Request
from vestige.workflows import audit, train, unlearn

FILES = {"mnist": "mnist", "location30": "dataset_location.tgz"}
SHOWN = ("accuracy/test", "accuracy/forget", "lpr/gap", "mia/forget_accuracy", "rmia/auc")
QUIET = {"enable_progress_bar": False}


def one(args: argparse.Namespace, name: str) -> Path | None:
    if args.jobs > 1:
        torch.set_num_threads(1)
    spec = {"class_path": class_path(getattr(lightning_modules, name))}
    options = {"tune": args.trials > 0, "trials": max(args.trials, 1), "trainer": QUIET}
    try:
        run = unlearn(args.out / "original", spec, args.request, args.out / name, **options)
    except RunError as error:
        print(name, error, flush=True)
        return None
    for trial in (run.manifest.plain()["tuning"] or {}).get("trials", ()):
        print(name, json.dumps(trial), flush=True)
    return run.path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that holds the datasets.")
    parser.add_argument("config", choices=FILES)
    parser.add_argument("methods", nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--label", type=int, default=7, help="The MNIST class to forget.")
    parser.add_argument("--trials", type=int, default=0, help="Tune with this many trials.")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_intermixed_args()
    by_class = args.config == "mnist"
    args.request = (
        Request(classes=[args.label]) if by_class else Request(fraction=0.2, seed=args.seed)
    )
    names = args.methods or [
        name
        for name in lightning_modules.__all__
        if args.request.kind in getattr(getattr(lightning_modules, name), "kinds", ())
        and not name.endswith("Unlearner")
        and not name.startswith("Mirage")
    ]

    config = yaml.safe_load(configs.find(args.config).read_text())
    data = instantiate(config["data"], DataModule, root=args.data / FILES[args.config])
    options = {"model": config["model"], "seed": args.seed, "trainer": QUIET}
    train(data, config["network"], args.out / "original", **options)
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        runs = [run for run in pool.map(one, [args] * len(names), names) if run]
    report = audit(runs, args.out / f"report-{len(runs)}", trainer=QUIET)

    print("| Model |", " | ".join(SHOWN), "| Epoch | Cost | Verdict |")
    for entry in (report["controls"][0], *report["retrains"][:2], *report["candidates"]):
        cells = [f"{entry['metrics'][k]:.3f}" if k in entry["metrics"] else "" for k in SHOWN]
        if entry in report["candidates"]:
            manifest = json.loads((args.out / entry["name"] / "manifest.json").read_text())
            cells += [str(manifest["epoch"]), f"{manifest['cost']['share_of_retrain']:.0%}"]
        print(f"| {entry['name']} |", " | ".join(cells), f"| {entry.get('verdict', '')} |")


if __name__ == "__main__":
    main()

import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer

from vestige import lightning_modules
from vestige.commands.main import main
from vestige.datamodules import DataModule, Digits, Records
from vestige.lightning_modules import Classifier, Unlearner
from vestige.networks import MLP, Parties, SmallCNN

ROOT = Path(__file__).parents[1]
METHODS = {
    name: cls
    for name, cls in vars(lightning_modules).items()
    if isinstance(cls, type) and issubclass(cls, Unlearner) and not name.endswith("Unlearner")
}
REQUESTS = {"classes": {"classes": [8]}, "records": {"fraction": 0.2}}
NETWORKS = {
    "mlp": lambda: MLP((1, 8, 8), 10, hidden=(32, 16)),
    "cnn": lambda: SmallCNN((1, 8, 8), 10, channels=(4, 8), hidden=(16,), batch_norm=True),
    "parties": lambda: Parties(
        (1, 8, 8), 10, encoder="MLP", encoder_args={"hidden": [16]}, hidden=(16,), dropout=()
    ),
}
# Strengths that spare a test the search for one.
RATES = {"NegGrad": 2e-5, "ManifoldMixup": 5e-7, "FineTune": 0.05, "LastLayers": 0.05}
STRENGTHS = {name: {"lr": RATES.get(name, 1e-3)} for name in METHODS} | {
    "Fisher": {"alpha": 5e-7},
    "SSD": {"alpha": 2.5},
    "SVDProjection": {"alpha_retain": 100.0},
}


def unsearched(name):
    return STRENGTHS[name] if METHODS[name](torch.nn.Identity()).searches else {}


def words(*args):
    """Strings are split as a shell would; paths and numbers stay whole."""
    return [w for arg in args for w in (shlex.split(arg) if isinstance(arg, str) else [str(arg)])]


def vestige(*args):
    return main(words(*args))


def python(*args, timeout=400, check=True, **options):
    result = subprocess.run(
        [sys.executable, *words(*args)], capture_output=True, text=True, timeout=timeout, **options
    )
    assert not check or result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result


def trainer(**options):
    quiet = {
        "accelerator": "cpu",
        "devices": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "limit_val_batches": 0,
    }
    return Trainer(**quiet | options)


def fit(module, data, *callbacks, **options):
    trainer(callbacks=list(callbacks), **options).fit(module, datamodule=data)
    return module


def trained(kind="mlp", data=None, seed=0, epochs=6):
    torch.manual_seed(seed)
    module = Classifier(NETWORKS[kind](), epochs=epochs, lr=0.01, seed=seed)
    return fit(module, data or Digits()).network.eval()


def state(network):
    return {name: value.clone() for name, value in network.state_dict().items()}


def same(a, b, tolerance=0.0):
    return a.keys() == b.keys() and all(
        torch.allclose(a[name], b[name], rtol=0, atol=tolerance) for name in a
    )


def weights(run):
    return torch.load(run / "weights.pt", weights_only=True)


def manifest(run):
    return json.loads((run / "manifest.json").read_text())


def report(folder):
    return json.loads((folder / "report.json").read_text())


def history(run):
    with (run / "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def holding(records, **options):
    """A DataModule around records that a test has made."""
    data = DataModule(**{"stratify": True} | options)
    data.records = records
    return data


def noise(rows=600, width=40, classes=4, seed=0):
    """Random labels: a model can only memorise them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width)).astype(np.float32)
    return Records.of(x, rng.integers(classes, size=rows), range(classes))


def three_commands(folder, *training, request="--forget.classes [1]", references=1):
    extra = f"--references {references}"
    assert vestige("train", *training, "--trainer.max_epochs 1 --out", folder / "original") == 0
    method = (
        "--model FineTune --model.lr 0.05 --trainer.max_epochs 1 --original",
        folder / "original",
    )
    assert vestige("unlearn", *method, request, extra, "--out", folder / "run") == 0
    assert vestige("audit", folder / "run", extra, "--html false --out", folder / "report") == 0
    audited = report(folder / "report")
    assert 0 <= audited["candidates"][0]["metrics"]["accuracy/test"] <= 1
    return audited


def mostly_slow(cases, *quick):
    """Parameters of which `make test` runs only some."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]

"""Whole deletions and audits to be timed, in the form of `cases`."""

import io
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import baseline
import numpy as np
import pandas as pd
import torch
from cases import QUIET, Clock, clusters, plain_network, setting, test_accuracy
from frozen_baseline import Frozen
from torch.nn import functional as F

from vestige import datamodules
from vestige.datamodules import Request
from vestige.evaluation import side_by_side
from vestige.evaluation.references import references
from vestige.networks import prefix
from vestige.recipes.trained import Trained
from vestige.workflows import audit, train, unlearn

RESNET, MINILM = "timm/resnet18.a1_in1k", "sentence-transformers/all-MiniLM-L6-v2"
BACKBONE = ["conv1", "bn1", "layer1", "layer2", "layer3", "layer4"]
RELEASE = "8672f59"
ATTEST = "Public weights, which were not trained on these rows."


def method(name, **options):
    return {"class_path": f"vestige.lightning_modules.{name}", "init_args": options}


def some_rows(data, count):
    return Request(ids=data.records.ids[data.rows.train[:: len(data.rows.train) // count]].tolist())


def resnet_job(folder, out):
    """900 images of 64 pixels: the data, and the options of `train`."""
    source = setting("cifar10", folder, train_rows=720, test_rows=180)[0]
    arrays = {}
    for part in ("train", "test"):
        rows = getattr(source.rows, part)
        x = F.interpolate(source.inputs(rows), 64, mode="bilinear").numpy()
        np.savez(arrays.setdefault(part, out / f"{part}.npz"), x=x, y=source.records.y[rows])
    options = {"pretrained": RESNET, "freeze": BACKBONE, "model": {"epochs": 10, "batch_size": 32}}
    network = {"class_path": "vestige.networks.ResNet18"}
    data = datamodules.Arrays(path=arrays["train"], test_path=arrays["test"])
    return data, options | {"network": network}


def minilm_job(folder, out):
    """900 questions."""
    if folder:
        with tarfile.open(folder / "yahoo-answers-subset.tar.gz") as archive:
            file = archive.extractfile("yahoo_answers_csv/train.csv")
            rows = pd.read_csv(file, names=["topic", "title", "content", "answer"])
        rows = rows.drop_duplicates("title").sample(900, random_state=0)
    else:
        x, y = clusters(900, 60, 10)
        rows = pd.DataFrame({"topic": y, "title": [" ".join(map(str, *r.nonzero())) for r in x]})
    for name, part in (("train", rows[:720]), ("test", rows[720:])):
        part.to_csv(out / f"{name}.csv", columns=["topic", "title"], index_label="id")
    columns = {"id": "id", "label": "topic", "text": "title"}
    data = datamodules.Table(path=out / "train.csv", test_path=out / "test.csv", **columns)
    options = {"pretrained": MINILM, "frozen": True, "epochs": 10, "batch_size": 32, "lr": 0.03}
    return data, {"recipe": {"class_path": "vestige.recipes.TextClassifier", "init_args": options}}


def frozen(who, folder, job):
    """Retrain without 30 rows, and audit. The baseline does one model, and its time is scaled."""
    clock, out = Clock(), Path(tempfile.mkdtemp())
    data, options = job(folder, out)
    train(data, out=out / "a", trainer=QUIET, attest=ATTEST, **options)
    original, request = Trained.open(out / "a"), some_rows(data, 30)
    plain = Frozen(original.recipe, original.data.forgetting(request))
    network = original.network()
    for _ in range(2):
        with (one := Clock()).timing():
            plain.logits(network, np.arange(len(data.records)))
    # The audit must not profit from the training of the original.
    prefix.forget_all()
    if who == "vestige":
        with clock.timing():
            unlearn(out / "a", None, request, out / "b", trainer=QUIET)
            report = audit([out / "b"], out / "c", trainer=QUIET)
        found = report["candidates"][0]["metrics"]["accuracy/test"]
    else:
        with clock.timing("training"):
            network = plain.retrain()
        with clock.timing("examining"):
            found = plain.examine(network)
        clock["seconds"] = 7 * clock["training"] + 8 * clock["examining"]
    note = f"{clock['seconds'] / one['seconds']:.1f} forward passes of {one['seconds']:.1f} s"
    return clock | {"results": [found], "note": note}


def beside_training(data, network, model, request, spec):
    """An audit's time with its references in the cache, and the time that those took."""
    clock, out = Clock(), Path(tempfile.mkdtemp())
    train(data, network, out / "a", model=model, trainer=QUIET)
    unlearn(out / "a", spec, request, out / "b", references=0, curves="accuracy", trainer=QUIET)
    run = Trained.open(out / "b")
    with clock.timing("training"):
        references(run.recipe, run.data, 6, QUIET)
    with clock.timing():
        audit([out / "b"], out / "c", trainer=QUIET)
    share = clock["seconds"] / clock["training"]
    return clock | {"results": [], "note": f"{share:.1%} of {clock['training']:.1f} s of training"}


def conv_audit(who, folder, request, epochs=10):
    data, recipe = setting("cifar10", folder, train_rows=4000, test_rows=1000)
    network = recipe.network | {"init_args": {"channels": [16, 32, 64]}}
    request = Request(classes=[3]) if request == "class" else some_rows(data, 50)
    spec = method("NegGrad", lr=1e-4, epochs=1)
    return beside_training(data, network, recipe.model | {"epochs": epochs}, request, spec)


def few_records(who, folder):
    """50 records among 25,000."""
    x, y = clusters(25_000, 200, 10)
    np.savez(path := Path(tempfile.mkdtemp()) / "rows.npz", x=x, y=y)
    data, network = datamodules.Arrays(path=path), {"class_path": "vestige.networks.MLP"}
    spec = method("NegGrad", lr=1e-4, epochs=1)
    return beside_training(data, network, {"epochs": 10}, some_rows(data, 50), spec)


def unstacked(who, folder):
    """Six small convolutional references, side by side or one after another."""
    (data, recipe), clock = setting("mnist", folder, train_rows=12_000), Clock()
    if who != "vestige":
        side_by_side.LEAST_SECONDS = np.inf
    with clock.timing():
        found = references(recipe, data, 6, QUIET)
    return clock | {"results": [np.mean([test_accuracy(one.network, data) for one in found])]}


def week(who, folder):
    """Five records leave. The user's script trains again, scores, and saves."""
    (data, recipe), clock = setting("cifar10", folder, train_rows=4000, test_rows=2000), Clock()
    network, out = recipe.network | {"init_args": {"channels": [16, 32, 64]}}, tempfile.mkdtemp()
    request, out = some_rows(data, 5), Path(out)
    if who == "vestige":
        train(data, network, out / "a", model=recipe.model, trainer=QUIET)
        with clock.timing():
            unlearn(out / "a", method("FastRetrain"), request, out / "b", trainer=QUIET)
        found = baseline.accuracy(Trained.open(out / "b").network(), data, data.rows.test)
    else:
        recipe.network.update(network)
        with clock.timing():
            retained = data.forgetting(request).rows.retain
            model = baseline.train(plain_network(recipe, data), data, retained, **recipe.model)
            found = baseline.accuracy(model, data, data.rows.test)
            torch.save(model.state_dict(), out / "model.pt")
    return clock | {"results": [found]}


def demo(who, folder):
    """`make demo` with its start-up, against the same at version 0.1."""
    clock, out, root = Clock(), Path(tempfile.mkdtemp()), Path(__file__).parents[1]
    if who != "vestige":
        archive = subprocess.check_output(
            ["git", "archive", "--prefix=vestige/", RELEASE], cwd=root
        )
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(out, filter="data")
    program = [
        sys.executable,
        "-c",
        "from vestige.commands.main import main; exit(main())",
        "study",
    ]
    run = partial(subprocess.run, cwd=out, check=True, capture_output=True)
    run([*program, "--help"])
    with clock.timing():
        run([*program, "--config", "quickstart", "--out", "study"])
    return clock | {"results": []}

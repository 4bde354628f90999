"""The work to be timed. Each case runs one contender, and returns its seconds and its results."""

import copy
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import baseline
import numpy as np
import rivals
import torch
import yaml
from baseline import DEVICE
from torch.utils.data import StackDataset, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from vestige import configs, datamodules, lightning_modules
from vestige.auditing.metrics import Diagnostics, accuracy_metrics
from vestige.callbacks import History, MembershipAudit
from vestige.core.forking import forked
from vestige.core.settings import instantiate
from vestige.datamodules import DataModule, Records, Request
from vestige.datamodules.eval_sets import eval_set_of
from vestige.evaluation import references
from vestige.evaluation.observe import observe
from vestige.lightning_modules import Classifier
from vestige.networks import Taps, find_taps
from vestige.networks.building import build
from vestige.recipes import BuiltInTraining
from vestige.recipes.trainers import fit, side_trainer
from vestige.workflows import audit, train, unlearn

QUIET = {"enable_progress_bar": False}
GPU = DEVICE.type == "cuda"
FILES = {
    "Location30": "dataset_location.tgz",
    "CIFAR10": "cifar10-jpeg.tar.gz",
    "MNIST": "mnist",
    "BrainTumor": "brain-tumor-64px.zip",
}
SHAPES = {"Location30": (5010, 446, 30), "Purchase100": (40000, 600, 100)}
RATES = {"NegGrad": 5e-6, "SCRUB": 5e-5, "SFTC": 3e-4}


class Clock(dict):
    @contextmanager
    def timing(self, name="seconds"):
        started = time.perf_counter()
        yield
        if GPU:
            torch.cuda.synchronize()
        self[name] = self.get(name, 0) + time.perf_counter() - started


def clusters(rows, width, classes):
    """Binary rows around overlapping centres, as in Purchase-100."""
    rng = np.random.default_rng(0)
    centres = 0.25 + 0.07 * rng.normal(size=(classes, width))
    labels = rng.integers(classes, size=rows)
    return (rng.random((rows, width), np.float32) < centres.astype(np.float32)[labels]).astype(
        np.uint8
    ), labels


def setting(name, folder, **options):
    """A shipped config's data and recipe. Generated data stands in for what `folder` lacks."""
    config = yaml.safe_load(configs.find(name).read_text())
    kind = config["data"]["class_path"].rpartition(".")[2]
    if folder and kind in FILES:
        data = instantiate(config["data"], DataModule, root=folder / FILES[kind], **options)
    elif kind in SHAPES:
        x, y = clusters(*SHAPES[kind])
        np.savez(path := Path(tempfile.mkdtemp()) / "rows.npz", features=x, labels=y)
        data = instantiate(config["data"], DataModule, root=path, **options)
    else:
        data = instantiate(config["data"], DataModule, **options)
        x, y = clusters(60000, 784 if kind == "MNIST" else 3072, 10)
        x = 255 * x.reshape((-1, 1, 28, 28) if kind == "MNIST" else (-1, 3, 32, 32))
        data.records = Records.of(x, y, range(10), parts=np.arange(60000) >= 50000)
    data.inputs(data.rows.train[:2], DEVICE)
    return data, BuiltInTraining(
        data=data.spec(), network=config["network"], model=config["model"], seed=0
    )


def plain_network(recipe, data):
    return build(recipe.network, data.input_shape, data.num_classes, int(torch.randint(2**31, ())))


def trained(recipe, data, seed=0):
    module = Classifier(recipe.new_network(data, seed), seed=seed, **recipe.model)
    fit(side_trainer(QUIET | recipe.trainer, ""), module, data)
    return module.network.to(DEVICE)


def test_accuracy(network, data):
    return baseline.accuracy(network.to(DEVICE), data, data.rows.test[:2000])


def coded_table():
    """10,000 rows of eight categories and six numbers, as Adult has."""
    torch.manual_seed(0)
    codes, numbers = torch.randint(40, (10_000, 8)), torch.randn(10_000, 6)
    y = (torch.randn(40)[codes].sum(1) + numbers.sum(1) + 2 * torch.randn(10_000) > 0).long()
    data = datamodules.TorchDataset(train=StackDataset(TensorDataset(codes, numbers), y))
    model = {"optimizer": "adam", "lr": 1e-3}
    return data, BuiltInTraining(
        data={}, network={"class_path": "embedded.Embedded"}, model=model, seed=0
    )


def many_references(who, folder, config, count=12, **changes):
    (data, recipe), clock = setting(config, folder) if config else coded_table(), Clock()
    recipe.model.update(changes)
    data = data.forgetting(fraction=0.2)
    with clock.timing():
        if who == "vestige":
            networks = [r.network for r in references.references(recipe, data, count, QUIET)]
        else:
            networks = [
                baseline.train(plain_network(recipe, data), data, data.rows.retain, **recipe.model)
                for _ in range(count)
            ]
    flops = count * recipe.outline(data).flops(networks[0], data)
    result = np.mean([test_accuracy(network, data) for network in networks])
    return clock | {"results": [result], "note": share_of_peak(flops / clock["seconds"])}


def share_of_peak(rate):
    square, clock = torch.randn(2000, 2000), Clock()
    square @ square
    with clock.timing():
        for _ in range(3):
            square @ square
    peak = 6 * 2000**3 / clock["seconds"]
    return "" if GPU else f"{rate / peak:.0%} of the matmul peak of {peak / 1e9:.0f} GFLOP/s"


def protocol(who, folder, config, **options):
    """The target, the shadows, the forest, and three methods with 30 audited epochs each."""
    (whole, recipe), clock = setting(config, folder, **options), Clock()
    data = whole.forgetting(fraction=0.2)
    eval_set = eval_set_of(data, "monitor")
    if who == "ART":
        target = trained(recipe, whole)
        run = rivals.art_attack(lambda: plain_network(recipe, data), data, recipe.model)
        with clock.timing("attack"):
            results = run(target, eval_set)
        return clock | {"results": results}
    with clock.timing():
        if who == "vestige":
            target = trained(recipe, whole)
            with clock.timing("attack"):
                shadows = references.shadows(recipe, data, QUIET)
                start = audited(lightning_modules.NegGrad(target, lr=0.0, epochs=1), data, shadows)[
                    0
                ]
            # As a study runs them.
            ends = list(forked([partial(last_epoch, n, target, data, shadows) for n in RATES]))
        else:
            target = baseline.train(
                plain_network(recipe, data), data, whole.rows.train, **recipe.model
            )
            with clock.timing("attack"):
                forest = baseline.fit_forest(
                    lambda: plain_network(recipe, data), data, recipe.model
                )
                start = baseline.attack(forest, target, data, eval_set)
            curves = [
                [
                    baseline.attack(forest, s, data, eval_set)
                    for s in baseline.unlearn(name, target, data, lr)
                ]
                for name, lr in RATES.items()
            ]
            ends = [curve[-1] for curve in curves]
    return clock | {"results": [start[0], *(end[-1] for end in ends)]}


def last_epoch(name, target, data, shadows):
    spec = yaml.safe_load(configs.find(f"mia-defence/{name.lower()}").read_text())["model"]
    method = instantiate(spec, lightning_modules.Unlearner, copy.deepcopy(target), lr=RATES[name])
    return audited(method, data, shadows)[-1]


def audited(method, data, shadows):
    log = History()
    fit(side_trainer(QUIET, "", [MembershipAudit(shadows=shadows, cache=True), log]), method, data)
    return [[row["mia/forget_accuracy"], row["accuracy/test"]] for row in log.rows]


def full_audit(who, folder, config):
    """`vestige audit` from cold: six references, five shadows, every attack, and the page."""
    (data, recipe), clock, out = setting(config, folder), Clock(), Path(tempfile.mkdtemp())
    train(data, recipe.network, out / "a", model=recipe.model, trainer=QUIET)
    method = {"class_path": "vestige.lightning_modules.SFTC", "init_args": {"lr": 3e-4}}
    unlearn(out / "a", method, Request(fraction=0.2), out / "b", references=0, trainer=QUIET)
    with clock.timing():
        audit([out / "b"], out / "c", trainer=QUIET)
    return clock | {"results": []}


def mirage_audit(who, folder):
    (data, recipe), clock = (
        setting("mirage/cifar10", folder, test_rows=10000 if GPU else 1200),
        Clock(),
    )
    request = data.forgetting(classes=[0])
    eval_set = eval_set_of(request, "audit")
    rows = np.concatenate([p.rows[: p.probed] for p in (eval_set, eval_set_of(request, "monitor"))])
    everything, labels = np.arange(len(rows)), data.records.y[rows]
    eval_set = type(eval_set)(
        rows,
        labels,
        everything[:0],
        everything[:0],
        everything[labels != 0],
        everything,
        len(rows),
        (0,),
    )
    torch.manual_seed(0)
    network = (
        (recipe.new_network(data, 0) if who == "vestige" else plain_network(recipe, data))
        .to(DEVICE)
        .eval()
    )
    network.load_state_dict(recipe.new_network(data, 0).state_dict())
    others = np.random.default_rng(0).random((2, len(rows), 512), np.float32)
    layers = find_taps(network, data.inputs(rows[:2], DEVICE)).layers
    taps = Taps({name: layers[name] for name in ("early", "middle", "penultimate")})
    # A GPU's libraries start on first use, which is no part of an audit.
    for _ in range(1 + GPU):
        clock.clear()
        with clock.timing():
            if who == "vestige":
                outputs = observe(network, data, eval_set, taps)
                original, retrain = (
                    type(outputs)(None, {"penultimate": x}, device=outputs.device) for x in others
                )
                for layer in taps.layers:
                    retrain.memo[f"linear-1-{layer}"] = np.ones(len(rows))
                found = Diagnostics(folds=1, centred_cka=False)(
                    eval_set, outputs, original, [retrain]
                )
                results = [
                    accuracy_metrics(eval_set, outputs)["accuracy/test"],
                    *(found[f"lpr/value/{k}"] for k in taps.layers),
                ]
                results += [
                    found[name] for name in ("cka/original", "cka/retrained", "separability")
                ]
            else:
                results = baseline.mirage_audit(network, data, rows, eval_set.probe_target, others)
    return clock | {"results": results}


def method(who, folder, name, config, **data_options):
    (data, recipe), clock = setting(config, folder, **data_options), Clock()
    recipe.model.update(epochs=2)
    state, data = trained(recipe, data).state_dict(), data.forgetting(fraction=0.2)
    network = recipe.new_network(data, 0) if who == "vestige" else plain_network(recipe, data)
    network.load_state_dict(state)
    ascent = name == "NegGrad"
    options = {
        "epochs": 4 if config == "mnist" else 20,
        "batch_size": 64,
        "lr": 1e-6 if ascent else 0.01,
        "momentum": 0.9,
        "weight_decay": 5e-4,
    }
    options["epochs"] *= 1 + 3 * ascent
    run = who == "vestige" or rivals.torchunlearn_method(-1 if ascent else 1)
    with clock.timing():
        if who == "vestige":
            fit(side_trainer(QUIET, ""), getattr(lightning_modules, name)(network, **options), data)
        else:
            run(network, data, data.rows.forget if ascent else data.rows.retain, **options)
    return clock | {"results": [test_accuracy(network, data)]}


def conv_training(who, folder):
    """On a GPU, the whole 50-epoch retrain; the baseline runs 3 epochs, and its time is scaled."""
    (data, recipe), clock = (
        setting(
            "mirage/cifar10",
            folder,
            train_rows=None if GPU else 1140,
            test_rows=None if GPU else 200,
        ),
        Clock(),
    )
    data, epochs = data.forgetting(classes=[0]), 50 if GPU else 1
    recipe.trainer.update({"precision": "bf16-mixed"} if GPU else {})
    recipe.model["epochs"] = min(epochs, 3) if who == "baseline" else epochs
    with clock.timing():
        if who == "vestige":
            network = trained(recipe, data)
        elif who == "FastRetrain":
            spec = {"class_path": "vestige.lightning_modules.FastRetrain"}
            module, fed = recipe.unlearner(spec, recipe.new_network(data, 0), data, 0)
            fit(side_trainer(QUIET | recipe.trainer, ""), module, fed)
            network = module.network.to(DEVICE)
        else:
            network = baseline.train(
                plain_network(recipe, data), data, data.rows.retain, **recipe.model
            )
    clock["seconds"] *= epochs / recipe.model["epochs"]
    kept = data.rows.test[data.records.y[data.rows.test] != 0]
    note = f"accuracy {baseline.accuracy(network, data, kept):.3f}"
    if not GPU:
        with FlopCounterMode(display=False) as counter:
            network(data.inputs(data.rows.retain[:2])).sum().backward()
        note = share_of_peak(
            counter.get_total_flops() / 2 * len(data.rows.retain) / clock["seconds"]
        )
    return clock | {"results": [], "note": note}


def fast_recipe(who, folder):
    """On a CPU the paper's recipe runs 640 rows for one epoch, and its time is scaled."""
    short = who != "vestige" and not GPU
    config = "fast/brain_tumor" if who == "vestige" else "mirage/brain_tumor"
    (data, recipe), clock = setting(config, folder, train_rows=640 if short else 5712), Clock()
    with clock.timing():
        if who == "vestige":
            network = trained(recipe, data)
        else:
            options = recipe.model | ({"epochs": 1} if short else {})
            network = baseline.train(plain_network(recipe, data), data, data.rows.train, **options)
    if short:
        return {
            "seconds": clock["seconds"] * 50 * 5712 / 640,
            "results": [],
            "note": "scaled from 5 steps",
        }
    return clock | {"results": [], "note": f"accuracy {test_accuracy(network, data):.3f}"}


def audit_at_scale(who, folder, rows):
    """A whole audit, with references of one epoch."""
    clock, out = Clock(), Path(tempfile.mkdtemp())
    x, y = clusters(rows, 100, 10)
    np.savez(out / "rows.npz", x=x, y=y)
    network = {"class_path": "vestige.networks.MLP", "init_args": {"hidden": [128, 64]}}
    train(
        datamodules.Arrays(path=out / "rows.npz"),
        network,
        out / "a",
        model={"epochs": 1, "batch_size": 256},
        trainer=QUIET,
    )
    ssd = {
        "class_path": "vestige.lightning_modules.FineTune",
        "init_args": {"epochs": 1, "batch_size": 256, "lr": 0.05},
    }
    unlearn(out / "a", ssd, Request(fraction=0.2), out / "b", references=0, trainer=QUIET)
    with clock.timing():
        audit([out / "b"], out / "c", trainer=QUIET)
    return clock | {"results": []}

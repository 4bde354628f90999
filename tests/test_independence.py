"""What is delivered must not depend on the forgotten rows."""

import copy
import json
import re

import fakes
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    METHODS,
    REQUESTS,
    ROOT,
    fit,
    mostly_slow,
    report,
    same,
    state,
    trained,
    unsearched,
    vestige,
    weights,
)
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import EarlyStopping
from torch import nn

from vestige.callbacks import History, StopWhenForgotten
from vestige.core.errors import InputError
from vestige.datamodules import Digits, Table
from vestige.evaluation.observe import logits_of
from vestige.lightning_modules import SCRUB, Classifier, FineTune, GradientUnlearner, Retrain
from vestige.networks import MLP, preprocessing_of

ALONE = "--references 0 --curves accuracy --trainer.enable_progress_bar false"
# Each of the two requests names these rows, of which some may be held out.
ASKED = [range(0, 8), range(8, 16)]
MARKER = "marker"


def table(folder, rng, rows=90):
    frame = pd.DataFrame(fakes.customers(rows)[1:], columns=fakes.customers(1)[0])
    frame["note"] = ""
    if rng:
        frame.loc[:15, "income"] = rng.lognormal(10, 3, 16).round(2).astype(str)
        frame.loc[:15, "age"] = rng.choice(["", "7", "999"], 16)
        frame.loc[:15, "city"] = rng.choice([f"A{MARKER}", f"z{MARKER}", "LYON", "paris", ""], 16)
        frame.loc[:15, "note"] = rng.choice([MARKER, "3", ""])
        frame.loc[:15, "churned"] = rng.choice(["yes", "no"], 16)
    frame.drop(columns="customer_id").to_csv(folder / "d.csv", index=False)
    options = "--data Table --data.label churned --data.id row_id --data.path", folder / "d.csv"
    return options, frame.row_id.tolist()


def text(folder, rng):
    files = fakes.yahoo()
    lines = files["yahoo_answers_csv/train.csv"].splitlines(keepends=True)
    for k in range(16 if rng else 0):
        words = rng.choice([MARKER, "aardvark", "word3", "word7", "onlytest"], 30)
        lines[k] = f'"{rng.integers(1, 11)}","{" ".join(words)}","",""\n'
    files["yahoo_answers_csv/train.csv"] = "".join(lines)
    root = fakes.write(folder / "d", files)
    options = "--data YahooAnswers --data.vocabulary 40 --data.root", root
    return options, [f"train/{k}" for k in range(16)]


def images(folder, rng):
    """An image's label is its folder, and so part of its id."""
    names = [f"{rng.choice(list('abc')) if rng else 'a'}/gone{k}.png" for k in range(16)]
    gone = {name: fakes.picture(rng.integers(99) if rng else 0) for name in names}
    root = fakes.write(folder / "d", fakes.pictures("{c}/{i}.png") | gone)
    options = "--data ImageFolder --data.size 8 --data.flip true --network SmallCNN --data.root"
    return (options, root), names


def arrays(folder, rng):
    x, y = np.random.default_rng(0).normal(size=(90, 5)), np.arange(90) % 3
    if rng:
        x[:16], y[:16] = rng.normal(0, 100, (16, 5)), rng.integers(3, size=16)
    np.savez(folder / "d.npz", x=x, y=y)
    return ("--data Arrays --data.path", folder / "d.npz"), [str(k) for k in range(16)]


def retrained(folder, kind, rng, requests, method):
    """The files that a method delivers once all 16 rows are gone, in one request or in two."""
    options, ids = kind(folder, rng)
    network = "--network MLP" * (kind is not images)
    recipe = network, "--network.batch_norm true --model.epochs 2 --model.batch_size 16"
    assert vestige("train", *options, *recipe, "--out", folder / "0") == 0
    for k, rows in enumerate(ASKED if requests == 2 else [range(16)]):
        (folder / "ids").write_text("".join(f"{ids[row]}\n" for row in rows))
        request = f"--model {method} --forget.ids", folder / "ids", "--out", folder / str(k + 1)
        longer = "--model.sweeps 4" * (method == "FastRetrain")
        assert vestige("unlearn --original", folder / str(k), ALONE, *request, longer) == 0
    files = (folder / str(requests) / name for name in ("weights.pt", "preprocessing.json"))
    return [file.read_bytes() for file in files if file.exists()]


@pytest.mark.parametrize("kind", mostly_slow([table, text, images, arrays], table, images))
@pytest.mark.parametrize("method", ["Retrain", "FastRetrain"])
def test_a_retrain_is_the_same_whatever_the_forgotten_rows_held(method, kind, tmp_path_factory):
    expected = retrained(tmp_path_factory.mktemp("a"), kind, None, 1, method)
    assert len(expected) == 1 + (kind in (table, text))

    @settings(max_examples=3, suppress_health_check=list(HealthCheck))
    @given(st.integers(0, 2**32))
    def check(seed):
        for requests in (1, 2):
            rng = np.random.default_rng(seed)
            assert retrained(tmp_path_factory.mktemp("b"), kind, rng, requests, method) == expected

    check()


class Fixed(nn.Module):
    def __init__(self, width: int, skip: bool = False):
        super().__init__()
        self.first, self.head, self.skip = nn.Linear(width, 16), nn.Linear(16, 2), skip

    def forward(self, x):
        return self.head(self.first(x).relu() + self.skip * x[:, :1])


def with_outlier(folder, city=MARKER):
    frame = pd.DataFrame(fakes.customers(300)[1:], columns=fakes.customers(1)[0])
    frame.loc[frame.customer_id == "C0-1", ["income", "city"]] = "9750000", city
    frame[:210].to_csv(folder / "d.csv", index=False)
    frame[210:].to_csv(folder / "held.csv", index=False)
    columns = {"label": "churned", "id": "row_id", "group": "customer_id"}
    return Table(path=folder / "d.csv", test_path=folder / "held.csv", **columns), frame


def test_a_network_of_fixed_width_keeps_its_slots_unnamed(tmp_path):
    delivered = []
    for city in (f"A{MARKER}", f"z{MARKER}"):
        data = with_outlier(tmp_path, city)[0]
        method = fit(Retrain(Fixed(7), epochs=1, seed=0), data.forgetting(groups=["C0-1"]))
        delivered.append((state(method.network), preprocessing_of(method.network)))
    assert same(delivered[0][0], delivered[1][0])
    assert delivered[0][1] == delivered[1][1]
    (city,) = [entry for entry in delivered[0][1]["inputs"] if entry["column"] == "city"]
    assert city["categories"][-1] is None


@pytest.mark.parametrize("name", METHODS)
def test_no_method_delivers_the_forgotten_rows_scales_or_categories(name, tmp_path):
    data, frame = with_outlier(tmp_path)
    network = fit(Classifier(Fixed(7), epochs=1, seed=0), data).network
    assert MARKER in json.dumps(preprocessing_of(network))
    cls, request = METHODS[name], data.forgetting(groups=["C0-1"])
    if "records" not in cls.kinds:
        request = request.forgetting(classes=["yes"])
    short = {"epochs": 1} if issubclass(cls, GradientUnlearner) else {}
    fit(cls(network, seed=0, **short, **unsearched(name)), request)
    kept = frame.iloc[request.rows.retain]
    _, income, _, city, *_ = preprocessing_of(network)["inputs"]
    assert income["subtract"] == pytest.approx(kept.income.astype(float).mean(), rel=1e-12)
    assert income["divide"] == pytest.approx(kept.income.astype(float).std(ddof=0), rel=1e-12)
    assert city["categories"] == [*sorted(set(kept.city)), None]
    assert MARKER not in json.dumps(preprocessing_of(network))


@pytest.mark.parametrize("skip", [False, True])
def test_a_first_linear_layer_takes_up_the_new_preprocessing(tmp_path, skip):
    data = with_outlier(tmp_path, f"A{MARKER}")[0]
    original = fit(Classifier(Fixed(7, skip), epochs=5, lr=0.01, seed=0), data).network
    request = data.forgetting(groups=["C0-1"])
    method = fit(FineTune(copy.deepcopy(original), lr=0.0, epochs=1), request)
    fitted = preprocessing_of(method.network)["inputs"]
    assert not method.outcome().changed
    if skip:
        assert fitted[-1]["categories"] == [None, "Lyon", "Paris", "Évry"]
        assert same(state(method.network), state(original))
    else:
        # A missing age now takes the retained rows' mean.
        rows = request.rows.retain[~np.isnan(data.records.x[request.rows.retain]).any(1)]
        before, after = (logits_of(n, request, rows) for n in (original, method.network))
        assert after == pytest.approx(before, abs=1e-4)
        assert not method.network.first.weight[:, -1].any()


def test_each_model_is_scored_through_its_own_preprocessing(tmp_path, capsys, refused):
    data = with_outlier(tmp_path)[0]
    files = "--data.path", data.path, "--data.test_path", data.test_path, "--out", tmp_path / "o"
    columns = "--data Table --data.label churned --data.id row_id --data.group customer_id"
    assert vestige("train", columns, *files, "--model.epochs 5") == 0
    (tmp_path / "who").write_text("C0-1")
    request = "--original", tmp_path / "o", "--forget.groups", tmp_path / "who"
    assert vestige("unlearn", *request, "--model Retrain", ALONE, "--out", tmp_path / "u") == 0
    assert f"together with {tmp_path / 'u' / 'preprocessing.json'}" in capsys.readouterr().out
    assert not [f for f in (tmp_path / "u").rglob("*.*") if MARKER.encode() in f.read_bytes()]
    assert (
        vestige("audit", tmp_path / "u", "--references 1 --html false --out", tmp_path / "r") == 0
    )

    # The manual's own code serves each model, without Vestige.
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/data.md").read_text("utf-8"), re.S)
    exec(code, served := {})
    rows = pd.read_csv(data.path, parse_dates=["joined"])[3:6]
    told = pd.read_csv(tmp_path / "r" / "records.csv")
    for name, folder, file in (
        ("original", "o", "weights"),
        ("u", "u", "weights"),
        ("retrain", "r", "retrained"),
    ):
        x = served["prepare"](
            rows, json.loads((tmp_path / folder / "preprocessing.json").read_bytes())
        )
        network = MLP(x.shape[1:], 2)
        network.load_state_dict(torch.load(tmp_path / folder / f"{file}.pt"))
        p = network(torch.tensor(x)).softmax(1)[
            range(3), (rows.churned == "yes").astype(int).tolist()
        ]
        assert told[f"{name}/confidence"].tolist() == pytest.approx(p.tolist(), abs=1e-4)

    torch.save({k: 0.9 * v for k, v in weights(tmp_path / "o").items()}, tmp_path / "bare.pt")
    theirs = "--weights", tmp_path / "bare.pt", tmp_path / "r" / "retrained.pt"
    assert (
        vestige("audit", *theirs, *request, "--references 0 --html false --out", tmp_path / "t")
        == 0
    )
    bare, whole = report(tmp_path / "t")["candidates"]
    assert "without a preprocessing.json" in bare["faults"][0]["reason"]
    assert whole["faults"] == []
    (tmp_path / "u" / "preprocessing.json").write_bytes(
        (tmp_path / "o" / "preprocessing.json").read_bytes()
    )
    assert "not the file" in refused("audit", tmp_path / "u", "--out", tmp_path / "x")


DIGITS = Digits(train_rows=120)


@pytest.fixture(scope="module")
def cnn():
    return trained("cnn", DIGITS)


def statistics_are_the_retained_rows(network, request):
    """torch's own routine, given the retained rows and these weights, must agree."""
    expected = copy.deepcopy(network)
    torch.optim.swa_utils.update_bn([request.inputs(request.rows.retain)], expected)
    return same(state(network), state(expected), 1e-4)


@pytest.mark.parametrize("name", [name for name, cls in METHODS.items() if not cls.exact])
def test_batch_norm_holds_the_retained_rows_alone(name, cnn):
    cls = METHODS[name]
    request = DIGITS.forgetting(**REQUESTS[cls.kinds[-1]])
    assert not statistics_are_the_retained_rows(cnn, request)
    short = {"epochs": 2} if issubclass(cls, GradientUnlearner) else {}
    method = fit(cls(copy.deepcopy(cnn), seed=0, **short, **unsearched(name)), request)
    assert statistics_are_the_retained_rows(method.network, request)


@pytest.mark.parametrize(
    ("options", "callbacks"),
    [
        ({"epochs": 0}, []),
        ({"lr": 1e30}, []),
        ({"lr": 0.5}, [StopWhenForgotten(utility_tolerance=0)]),
        ({"lr": 1e-9, "rewind": True}, []),
    ],
)
def test_so_does_a_model_that_went_back_to_its_start(cnn, options, callbacks):
    request = DIGITS.forgetting(fraction=0.3)
    method = fit(
        SCRUB(copy.deepcopy(cnn), seed=0, **{"epochs": 2, "lr": 5e-4} | options),
        request,
        *callbacks,
    )
    assert not method.outcome().changed
    assert statistics_are_the_retained_rows(method.network, request)


@pytest.mark.parametrize("options", [{"epochs": 0}, {"lr": 1e30, "optimizer": "sgd"}])
def test_no_ending_makes_retrain_deliver_the_original(cnn, options):
    request, log = DIGITS.forgetting(classes=[8]), History()
    ends = [
        fit(Retrain(copy.deepcopy(start), seed=0, **options), request, log).network
        for start in (trained("cnn", DIGITS, seed=1, epochs=1), cnn)
    ]
    assert same(*map(state, ends))


def test_the_forgotten_rows_cannot_stop_a_retrain(cnn):
    request = DIGITS.forgetting(classes=[8])
    for stopper in (StopWhenForgotten(), EarlyStopping("accuracy/forget")):
        with pytest.raises(InputError, match="forgotten rows"):
            fit(Retrain(copy.deepcopy(cnn)), request, stopper, History())


class Centred(MLP):
    def __init__(self):
        super().__init__((64,), 10)
        self.register_buffer("mean", torch.zeros(64))
        self.register_buffer("projection", torch.randn(64, 64))

    def forward(self, x):
        return super().forward((x.flatten(1) - self.mean) @ self.projection)


def test_a_buffer_that_was_set_from_the_data_is_not_delivered():
    network, request = Centred(), DIGITS.forgetting(classes=[8])
    fit(FineTune(network, epochs=1, lr=1e-4, fresh=Centred), request)
    network.mean += DIGITS.inputs(DIGITS.rows.train).flatten(1).mean(0)
    with pytest.raises(InputError, match="'mean' were set from its training rows"):
        fit(FineTune(network, fresh=Centred), request)
    with pytest.raises(InputError, match="No layer resets 'mean'"):
        fit(Retrain(network), request)
    assert not fit(Retrain(network, epochs=1, fresh=Centred), request).network.mean.any()

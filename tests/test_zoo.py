"""Every method on every shape of network: it works, or it is refused before any step."""

from functools import cache

import pytest
import torch
import zoo
from helpers import (
    METHODS,
    fit,
    manifest,
    mostly_slow,
    report,
    same,
    state,
    trainer,
    unsearched,
    vestige,
    weights,
)
from lightning.pytorch import Callback

from vestige.core.errors import InputError
from vestige.datamodules import TorchDataset
from vestige.evaluation.observe import logits_of
from vestige.evaluation.preflight import accuracy_on
from vestige.lightning_modules import Classifier, GradientUnlearner
from vestige.networks.running import forward
from vestige.recipes import BuiltInTraining

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
PERTURBING = {"BoundaryShrink", "UNSIR"}
FOR_CLASSES = {name for name, cls in METHODS.items() if "records" not in cls.kinds}
REFUSED = {
    "OneLogit": FOR_CLASSES,
    "OneProbability": FOR_CLASSES,
    "TwoInputs": PERTURBING,
    "NamedInputs": PERTURBING,
    "Embedded": PERTURBING,
    "Parametrised": {"SVDProjection"},
}


@cache
def original(shape):
    cls = zoo.SHAPES[shape]
    rows = [zoo.Rows(start, cls.classes, cls.form) for start in (0, 120)]
    data = TorchDataset(train=rows[0], test=rows[1])
    recipe = BuiltInTraining(data={}, network={"class_path": f"zoo.{shape}"}, model={}, seed=0)
    network = fit(Classifier(recipe.new_network(data, 0), epochs=15, lr=0.02, seed=0), data).network
    return recipe, data, state(network)


class Steps(Callback):
    count = 0

    def on_train_batch_start(self, *_):
        self.count += 1


@pytest.mark.parametrize("shape", zoo.SHAPES)
def test_every_method_works_or_is_refused_before_training(shape):
    recipe, data, start = original(shape)
    assert accuracy_on(recipe.network_with(data, start), data, data.rows.train) > 0.85
    refused = set()
    for name, cls in METHODS.items():
        request = data.forgetting(**{"classes": [1]} if name in FOR_CLASSES else {"fraction": 0.2})
        options = unsearched(name) | ({"epochs": 2} if issubclass(cls, GradientUnlearner) else {})
        options |= {"Fisher": {"rows": 10}, "UNSIR": {"noise_rows": 2}, "SSD": {"alpha": 0.5}}.get(
            name, {}
        )
        options |= {
            "ManifoldMixup": {"forget_rows": 4, "lr": 1e-3},
            "MirageFisher": {"alpha": 1e-3},
        }.get(name, {})
        spec = {"class_path": f"vestige.lightning_modules.{name}", "init_args": options}
        method, fed = recipe.unlearner(spec, recipe.network_with(data, start), request, 0)
        try:
            fit(method, fed, steps := Steps())
        except InputError:
            assert steps.count == 0, name
            refused.add(name)
            continue
        assert method.outcome().changed, name
        assert not method.diverged, name
        served = recipe.network_with(data, state(method.network))
        found, expected = (logits_of(one, data, data.rows.test) for one in (served, method.network))
        assert found == pytest.approx(expected, abs=1e-4), name
    assert refused == REFUSED.get(shape, set())


@pytest.mark.parametrize(
    "shape", mostly_slow(zoo.SHAPES, "OneLogit", "TwoInputs", "Recurrent", "Tied")
)
def test_every_shape_goes_from_adoption_to_report(shape, tmp_path):
    cls, start = zoo.SHAPES[shape], original(shape)[2]
    torch.save(start, tmp_path / "model.pt")
    data = (
        "--data TorchDataset --data.train zoo.Rows --data.test zoo.Rows --data.test_args.start 120"
    )
    for part in ("train", "test"):
        data += f" --data.{part}_args.classes {cls.classes} --data.{part}_args.form {cls.form}"
    recipe = (
        f"--network zoo.{shape} --model.epochs 15 --model.lr 0.02 --weights",
        tmp_path / "model.pt",
    )
    assert vestige("adopt", data, *recipe, "--out", tmp_path / "a") == 0
    assert same(weights(tmp_path / "a"), start)
    request = "--forget.fraction 0.2" if cls.classes == 2 or shape < "O" else "--forget.classes [1]"
    options = "--model Retrain --references 0 --curves accuracy --original", tmp_path / "a"
    assert vestige("unlearn", *options, request, "--out", tmp_path / "b") == 0
    assert not any(q["falls_short"] for q in manifest(tmp_path / "b")["quality"].values())
    assert (
        vestige("audit", tmp_path / "b", "--references 3 --html false --out", tmp_path / "c") == 0
    )
    audited = report(tmp_path / "c")
    assert audited["doubts"] == []
    assert audited["candidates"][0]["metrics"]["accuracy/test"] > 0.7


def test_one_logit_is_trained_by_binary_cross_entropy():
    recipe, data, start = original("OneLogit")
    network, x = recipe.network_with(data, start), data.inputs(data.rows.test)
    y = torch.tensor(data.records.y[data.rows.test])
    expected = torch.nn.functional.binary_cross_entropy_with_logits(network(x), y.float())
    assert torch.allclose(torch.nn.functional.cross_entropy(forward(network, x), y), expected)


def test_cudnn_is_off_for_a_recurrent_layers_gradients_in_eval_mode():
    recipe, data, start = original("Recurrent")
    network, seen = recipe.network_with(data, start).eval(), []
    network.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cudnn.enabled))
    x = data.inputs(data.rows.test)
    forward(network, x)
    forward(network.train(), x)
    assert seen == [False, True]


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_every_method_runs_in_true_precision(precision):
    recipe, data, start = original("Normalised")
    for name, cls in METHODS.items():
        options = unsearched(name) | ({"epochs": 2} if issubclass(cls, GradientUnlearner) else {})
        options |= {"Fisher": {"rows": 10}, "UNSIR": {"noise_rows": 2}}.get(name, {})
        method = cls(recipe.network_with(data, start), seed=0, **options)
        trainer(precision=precision).fit(method, datamodule=data.forgetting(classes=[1]))
        assert not method.diverged, name
        assert (
            method.network.head.weight.dtype
            == {"6": torch.float64, "b": torch.bfloat16}[precision[0]]
        )

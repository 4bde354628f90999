"""Training is what was asked for, and the references get the same."""

import copy

import pytest
import torch
from helpers import NETWORKS, fit, manifest, same, state, trained, vestige, weights
from lightning.pytorch import Callback
from lightning.pytorch.plugins import MixedPrecision, TorchSyncBatchNorm
from torch import nn

from vestige.commands.train import Train
from vestige.datamodules import Digits
from vestige.evaluation.references import train_all
from vestige.lightning_modules import SCRUB, Classifier, FineTune, Regrow
from vestige.recipes import trainers
from vestige.recipes.trained import Trained

DATA = Digits(train_rows=64)
REQUEST = DATA.forgetting(classes=[8])


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, 30),
        ({"max_epochs": 1000}, 1000),
        ({"max_steps": 45}, 45),
        ({"max_steps": 45, "max_epochs": 40}, 40),
        ({"min_epochs": 35}, 35),
    ],
)
def test_the_trainers_limits_are_met(options, steps):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    assert fit(Classifier(network), DATA, **options).trainer.global_step == steps


def test_steps_outlast_a_methods_default_epochs_and_pace_its_schedule():
    assert fit(SCRUB(NETWORKS["mlp"]()), REQUEST, max_steps=20).trainer.global_step == 20
    module = Classifier(NETWORKS["mlp"](), batch_size=8, schedule="cosine")
    assert fit(module, DATA, max_steps=12, accumulate_grad_batches=2).epochs == 3


class Halve(Callback):
    def on_train_end(self, trainer, module):
        module.network.head.weight.data /= 2


@pytest.mark.parametrize(
    "option",
    [
        "--trainer.overfit_batches 2",
        "--trainer.max_steps 130",
        "--trainer.precision bf16-mixed",
        f"--trainer.callbacks+ {__name__}.Halve",
    ],
)
def test_references_and_retrains_train_as_the_original_did(tmp_path, option):
    recipe = "train --data Digits --data.train_rows 64 --network MLP --network.hidden [8]"
    recipe += " --model.batch_size 16"
    assert vestige(recipe, "--out", tmp_path / "plain") == 0
    assert vestige(recipe, option, "--out", tmp_path / "asked") == 0
    assert not same(weights(tmp_path / "asked"), weights(tmp_path / "plain"), 1e-4)
    run = Trained.open(tmp_path / "asked")
    (again,) = train_all(run.recipe, run.data, [(run.data.rows.train, 0)], {}, "")
    assert same(state(again.network), weights(tmp_path / "asked"))
    request = "--model Retrain --forget.fraction 0.5 --references 0 --curves accuracy --original"
    for name in ("plain", "asked"):
        assert vestige("unlearn", request, tmp_path / name, "--out", tmp_path / name / "u") == 0
    assert not same(weights(tmp_path / "asked/u"), weights(tmp_path / "plain/u"), 1e-4)
    if "max_steps" in option:
        assert [manifest(tmp_path / name)["epoch"] for name in ("asked", "asked/u")] == [33, 65]
    if "precision" in option:
        own = "--trainer.precision 32-true --out", tmp_path / "full"
        assert vestige("unlearn", request, tmp_path / "asked", *own) == 0
        assert same(weights(tmp_path / "full"), weights(tmp_path / "plain/u"))


def test_an_option_that_equals_lightnings_default_is_kept():
    given = ["--trainer.sync_batchnorm", "false", "--trainer.accumulate_grad_batches", "1"]
    options = Train("train", given).options["trainer"]
    assert options == {"sync_batchnorm": False, "accumulate_grad_batches": 1}


@pytest.mark.parametrize("accelerator", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)]
)
def test_bursts_compute_in_the_precision_that_was_asked_for(accelerator, precision, dtype):
    if accelerator == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    network, seen = NETWORKS["cnn"](), set()
    network.blocks[0][0].register_forward_hook(
        lambda layer, _, out: seen.add(out.dtype) if layer.training else None
    )
    options = {"accelerator": accelerator, "precision": precision}
    single, burst = (
        Classifier(copy.deepcopy(network), epochs=1, batch_size=8, seed=0, optimizer="sgd", lr=0.1)
        for _ in "ab"
    )
    trainers.fit(trainers.side_trainer(options, ""), burst, DATA)
    assert not burst.automatic_optimization
    assert seen == {dtype}
    assert same(
        state(fit(single, DATA, **options).network),
        state(burst.network),
        1e-2 * (accelerator == "cuda"),
    )


class NormAndActivation(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).relu()


def test_sync_batch_norm_leaves_a_subclass_its_activation():
    class Convert(Callback):
        """As a strategy on several GPUs does."""

        def on_fit_start(self, trainer, module):
            TorchSyncBatchNorm().apply(module)

    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), NormAndActivation(8), nn.Linear(8, 10))
    plain, synced = (
        fit(FineTune(copy.deepcopy(network), epochs=1, seed=0), REQUEST, *callbacks).network
        for callbacks in ([], [Convert()])
    )
    assert type(synced[2]) is NormAndActivation
    assert same(state(plain), state(synced))


class Scaled(MixedPrecision):
    """16-bit training's loss scaling, without its rounding."""

    def __init__(self, scale):
        super().__init__("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale))

    def autocast_context_manager(self):
        return torch.autocast("cpu", enabled=False)


def regrown(network, **options):
    method = Regrow(
        copy.deepcopy(network), seed=0, weight_decay=0.5, batch_size=16, optimizer="sgd"
    )
    return fit(method, REQUEST, **options)


def test_regrows_step_follows_loss_scaling_and_clipping():
    network = trained("mlp", DATA, epochs=1)
    plain = state(regrown(network).network)
    assert same(state(regrown(network, plugins=[Scaled(2.0**10)]).network), plain, 1e-4)
    overflowing = regrown(network, plugins=[Scaled(float("inf"))])
    assert not overflowing.diverged
    assert overflowing.resume_state["steps"] == 0

    class Sizes(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            sizes.extend(float(weight.grad.norm()) for weight in module.hidden.values())

    sizes = []
    method = Regrow(trained("cnn", DATA, epochs=1), seed=0, epochs=1, sweeps=1)
    fit(method, REQUEST, Sizes(), gradient_clip_val=1e-3)
    assert 0 < max(sizes) <= 1e-3


def test_a_callback_with_an_object_among_its_defaults_reaches_the_recipe(tmp_path):
    averaging = "--trainer.callbacks+ StochasticWeightAveraging --trainer.callbacks.swa_lrs 0.01"
    assert (
        vestige("train --config digits --trainer.max_epochs 3", averaging, "--out", tmp_path) == 0
    )
    (callback,) = manifest(tmp_path)["recipe"]["trainer"]["callbacks"]
    assert callback["init_args"]["swa_lrs"] == 0.01

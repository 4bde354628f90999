"""One harness for every method."""

import copy
import dataclasses
import typing
from functools import cache

import pytest
import torch
from helpers import METHODS, NETWORKS, REQUESTS, fit, holding, same, state, trained, trainer
from lightning.pytorch import Callback
from torch import nn

from vestige.callbacks.recording import Resumable
from vestige.datamodules import Digits, Records
from vestige.lightning_modules import SCRUB, FineTune, GradientUnlearner, NegGrad, Retrain
from vestige.store.errors import InputError

DATA = Digits(train_rows=300)


@cache
def _original(kind):
    return trained(kind, DATA)


def original(kind="mlp"):
    return copy.deepcopy(_original(kind))


def build(name, network="mlp", **options):
    cls = METHODS[name]
    short = {"epochs": 2} if "epochs" in cls.__dataclass_fields__ else {}
    return cls(original(network), seed=0, **short | options)


def request_for(name):
    return DATA.forgetting(**REQUESTS[METHODS[name].kinds[0]])


@pytest.mark.parametrize("kind", REQUESTS)
@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("name", METHODS)
def test_every_pair_runs_or_is_refused_before_training(name, network, kind):
    method, data = build(name, network), DATA.forgetting(**REQUESTS[kind])
    before = state(method.network)
    if kind not in method.kinds:
        with pytest.raises(InputError, match="Choose another method"):
            fit(method, data)
        assert same(state(method.network), before)
        return
    fit(method, data)
    assert not method.diverged
    assert not same(state(method.network), before)
    assert same(state(method.teacher), before)
    assert not any(module.training for module in method.teacher.modules())
    NETWORKS[network]().load_state_dict(method.network.state_dict(), strict=True)
    assert set(method.state_dict()) == {f"network.{key}" for key in before}


class Killed(Exception):
    pass


class KillInSecondEpoch(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.current_epoch == 1:
            raise Killed


@pytest.mark.parametrize("name", [n for n in METHODS if issubclass(METHODS[n], GradientUnlearner)])
def test_a_resumed_run_equals_an_uninterrupted_one(name, tmp_path):
    data, path = request_for(name), tmp_path / "last.ckpt"
    options = {"epochs": 4}
    whole = fit(build(name, "cnn", **options), data)
    with pytest.raises(Killed):
        saving = Resumable(path, seconds=0), KillInSecondEpoch()
        fit(build(name, "cnn", **options), data, *saving, enable_checkpointing=True)
    assert set(torch.load(path, weights_only=True)["state_dict"]) == set(whole.state_dict())
    resumed = build(name, "cnn", **options)
    trainer().fit(resumed, datamodule=data, ckpt_path=path, weights_only=True)
    assert same(state(resumed.network), state(whole.network))


# Settings under which an option can show, and values where doubling is no change.
NEEDS = {"momentum": {"optimizer": "sgd"}}
OTHER = {"clip_norm": 1e-3, "stop_after": 1, "milestones": (1,), "forget_epochs": 1}
OTHER |= {"momentum": 0.5, "forget_batch_size": 5, "epochs": 3}


def other_value(field, value):
    if field.name in OTHER:
        return OTHER[field.name]
    if typing.get_origin(field.type) is typing.Literal:
        return next(choice for choice in typing.get_args(field.type) if choice != value)
    return not value if isinstance(value, bool) else type(value)(value / 2) if value else 0.5


def options_of(name):
    """Inherited options are tried on one method; a method's own, on that method."""
    inherited = () if name == "FineTune" else GradientUnlearner.__dataclass_fields__
    return [f for f in dataclasses.fields(METHODS[name]) if f.compare and f.name not in inherited]


@pytest.mark.parametrize(
    ("name", "field"),
    [pytest.param(n, f, id=f"{n}-{f.name}") for n in METHODS for f in options_of(n)],
)
def test_every_option_has_an_effect(name, field):
    needs, data = NEEDS.get(field.name, {}), request_for(name)
    usual = fit(build(name, "cnn", **needs), data)
    changed = {field.name: other_value(field, getattr(usual, field.name))}
    other = fit(build(name, "cnn", **needs | changed), data)
    assert not same(state(usual.network), state(other.network))


@pytest.mark.parametrize("name", ["Retrain", "FineTune"])
def test_the_forget_set_is_never_read(name):
    data = DATA.forgetting(fraction=0.2)
    x = data.records.x.copy()
    x[data.rows.forget] = float("nan")
    poisoned = holding(Records.of(x, data.records.y, range(10))).with_rows(data.rows)
    clean, other = fit(build(name, "cnn"), data), fit(build(name, "cnn"), poisoned)
    assert same(state(clean.network), state(other.network))


def test_retrain_owes_nothing_to_the_original():
    data = DATA.forgetting(classes=[8])
    a, b = (
        fit(Retrain(net, epochs=1, seed=0), data) for net in (original("cnn"), NETWORKS["cnn"]())
    )
    assert same(state(a.network), state(b.network))


def test_retrain_refuses_weights_that_it_cannot_reset():
    network = original()
    network.extra = nn.Parameter(torch.ones(1))
    with pytest.raises(InputError, match="No layer resets 'extra'"):
        fit(Retrain(network, epochs=1), DATA.forgetting(classes=[8]))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_network_in_eval_mode_trains_in_train_mode_unless_frozen(frozen):
    method = NegGrad(original("cnn").eval(), lr=0.0, epochs=1, freeze_batch_norm=frozen)
    fit(method, DATA.forgetting(classes=[8]))
    assert same(state(method.network), state(original("cnn"))) == frozen


def test_frozen_weights_stay_identical_under_momentum_and_decay():
    network = original()
    network.body.requires_grad_(False)
    fit(FineTune(network, epochs=2, momentum=0.9, weight_decay=0.1), DATA.forgetting(classes=[8]))
    assert same(state(network.body), state(original().body))
    assert not same(state(network.head), state(original().head))


def test_divergence_keeps_the_last_sound_epoch():
    data = DATA.forgetting(fraction=0.5)
    method = fit(NegGrad(original(), lr=0.03, epochs=30, seed=0), data)
    last = method.kept["diverged"] - 1
    assert 1 <= last < 29
    sound = fit(NegGrad(original(), lr=0.03, epochs=last, seed=0), data)
    assert not sound.diverged
    assert same(state(method.network), state(sound.network))


def test_the_trainer_sets_the_length_unless_the_method_was_given_one():
    data = DATA.forgetting(classes=[8])
    assert fit(SCRUB(original()), data).kept["epochs"] == SCRUB(original()).epochs
    assert fit(SCRUB(original()), data, max_epochs=12).kept["epochs"] == 12
    assert fit(SCRUB(original(), epochs=2), data, max_epochs=12).kept["epochs"] == 2


def test_a_new_default_without_an_annotation_is_an_error():
    with pytest.raises(TypeError, match=r"Annotate Mine\.lr"):

        class Mine(FineTune):
            lr = 0.5

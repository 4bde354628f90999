"""One harness for every method."""

import copy
import dataclasses
import typing
from functools import cache

import numpy as np
import pytest
import torch
from helpers import (
    METHODS,
    NETWORKS,
    REQUESTS,
    fit,
    holding,
    same,
    state,
    trained,
    trainer,
    unsearched,
)
from lightning.pytorch import Callback
from torch import nn

from vestige.callbacks import LogUpdates
from vestige.core.errors import InputError
from vestige.datamodules import Digits, InMemory, Records
from vestige.lightning_modules import (
    SCRUB,
    Amnesiac,
    Classifier,
    FineTune,
    GradientUnlearner,
    NegGrad,
    Retrain,
)
from vestige.lightning_modules.strength import is_blind
from vestige.recipes.resuming import Resumable

DATA = Digits(train_rows=300)


@cache
def _original(kind):
    return trained(kind, DATA)


def original(kind="mlp"):
    return copy.deepcopy(_original(kind))


def build(name, network="mlp", **options):
    cls = METHODS[name]
    short = {"epochs": 2} if "epochs" in cls.__dataclass_fields__ else {}
    small = {"Fisher": {"rows": 40}, "UNSIR": {"noise_rows": 8}}.get(name, {})
    return cls(original(network), seed=0, **unsearched(name) | short | small | options)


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
    saved = {key for key in method.state_dict() if not key.startswith("extra.")}
    assert saved == {f"network.{key}" for key in before}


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
NEEDS = {"momentum": {"optimizer": "sgd"}, "rewind": {"lr": 0.0001, "alpha": 1.0}}
NEEDS |= {"dampening": {"alpha": 1.0}, "order": {"alpha": 1.0}, "step": {"step": 0.6}}
OTHER = {"clip_norm": 1e-3, "stop_after": 1, "milestones": (1,), "forget_epochs": 1}
OTHER |= {"momentum": 0.5, "forget_batch_size": 5, "epochs": 3, "rows": 20}
OTHER |= {"rows_per_class": 5, "forget_rows": 5, "company": 8}


def other_value(field, value):
    if field.name in OTHER:
        return OTHER[field.name]
    if typing.get_origin(field.type) is typing.Literal:
        return next(choice for choice in typing.get_args(field.type) if choice != value)
    return not value if isinstance(value, bool) else type(value)(value / 2) if value else 0.5


def options_of(name):
    """Inherited options are tried on one method; a method's own, on that method."""
    inherits = name != "FineTune" and issubclass(METHODS[name], GradientUnlearner)
    # `updates` has a test of its own.
    skipped = {"updates", *(GradientUnlearner.__dataclass_fields__ if inherits else ())}
    # These networks are too small for orthogonalising to pay. test_fast_retrain.py tries that.
    skipped |= {"stride"} | ({"absorb_statistics"} if name != "FineTune" else set())
    return [f for f in dataclasses.fields(METHODS[name]) if f.compare and f.name not in skipped]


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


def test_a_subclass_must_say_itself_that_it_is_blind():
    assert is_blind(FineTune)
    assert not is_blind(type("Mine", (FineTune,), {}))


@pytest.mark.parametrize("name", [n for n, cls in METHODS.items() if cls.exact or is_blind(cls)])
def test_the_forget_set_is_never_read(name):
    data = request_for(name)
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
    options = {"freeze_batch_norm": frozen, "refit_statistics": False}
    method = NegGrad(original("cnn").eval(), lr=0.0, epochs=1, **options)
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
    last = method.resume_state["diverged"] - 1
    assert 1 <= last < 29
    sound = fit(NegGrad(original(), lr=0.03, epochs=last, seed=0), data)
    assert not sound.diverged
    assert same(state(method.network), state(sound.network))


def test_the_trainer_sets_the_length_unless_the_method_was_given_one():
    data = DATA.forgetting(classes=[8])
    assert fit(SCRUB(original(), lr=1e-3), data).resume_state["epochs"] == SCRUB(original()).epochs
    assert fit(SCRUB(original(), lr=1e-3), data, max_epochs=12).resume_state["epochs"] == 12
    assert (
        fit(SCRUB(original(), lr=1e-3, epochs=2), data, max_epochs=12).resume_state["epochs"] == 2
    )


def test_a_new_default_without_an_annotation_is_an_error():
    with pytest.raises(TypeError, match=r"Annotate Mine\.lr"):

        class Mine(FineTune):
            lr = 0.5


@pytest.mark.parametrize("request_", [{"classes": [3, 8]}, {"fraction": 0.3}])
def test_amnesiac_relabels_only_the_forget_set_and_always_wrongly(request_):
    data = DATA.forgetting(**request_)
    labels = fit(build("Amnesiac", epochs=1), data).resume_state["labels"].numpy()
    assert np.array_equal(np.flatnonzero(labels != data.records.y), data.rows.forget)
    assert not np.isin(labels[data.rows.forget], data.rows.classes).any()


@pytest.mark.parametrize("every_step", [True, False])
def test_amnesiac_subtracts_the_logged_steps(every_step, tmp_path):
    data, network = DATA.forgetting(fraction=0.9), NETWORKS["mlp"]()
    start, log = state(network), LogUpdates(data.rows.forget if every_step else DATA.rows.test)
    fit(Classifier(network, epochs=2), DATA, log)
    end, log.forget = state(network), data.rows.forget
    torch.save(log.log_for(network), tmp_path / "updates.pt")
    method = Amnesiac(network, updates=tmp_path / "updates.pt", epochs=1, lr=0.0)
    with pytest.raises(InputError, match="another model or request"):
        fit(method, DATA.forgetting(fraction=0.1))
    fit(method, data)
    assert same(state(network), start if every_step else end, 1e-6)


def test_boundary_expand_without_epochs_is_the_original():
    method = fit(build("BoundaryExpand", epochs=0), DATA.forgetting(classes=[8]))
    assert same(state(method.network), state(original()))


def test_salun_moves_only_its_half_of_the_weights():
    method = fit(build("SalUn", momentum=0.9, weight_decay=0.1), DATA.forgetting(classes=[8]))
    before, moved = state(original()), []
    for name, weight in method.network.named_parameters():
        mask = method.resume_state[f"mask/{name}"]
        assert torch.equal(weight[~mask], before[name][~mask])
        moved.append((weight != before[name]).flatten())
    assert torch.cat(moved).float().mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("k", "moved"), [(1, {"head"}), (3, {"head", "body.1", "blocks.1.0", "blocks.1.1"})]
)
def test_last_layers_leaves_the_rest_identical(k, moved):
    method = build("LastLayers", "cnn", k=k, momentum=0.9, weight_decay=0.1, refit_statistics=False)
    after, before = state(fit(method, DATA.forgetting(classes=[8])).network), state(original("cnn"))
    assert {n.rpartition(".")[0] for n in before if not torch.equal(before[n], after[n])} == moved
    assert all(weight.requires_grad for weight in method.network.parameters())


def test_manifold_mixup_takes_47_top_steps_and_one_bottom_step_for_32_rows():
    method, steps = build("ManifoldMixup", "parties", epochs=1, forget_rows=32), []
    method.step = lambda parameters, gradients: steps.append(parameters[-1])
    fit(method, Digits().forgetting(classes=[8]))
    in_top = [last is method.network.top[-1].bias for last in steps]
    assert in_top == [True] * 47 + [False, True, False]


@pytest.mark.parametrize("name", ["UNSIR", "BoundaryShrink"])
def test_methods_that_perturb_inputs_refuse_token_ids(name):
    data = InMemory(np.arange(400).reshape(200, 2) % 50, np.arange(200) % 4, tokens=True)
    network = nn.Sequential(nn.Embedding(50, 3), nn.Flatten(), nn.Linear(6, 4))
    with pytest.raises(InputError, match="token ids"):
        fit(METHODS[name](network), data.forgetting(classes=[1]))

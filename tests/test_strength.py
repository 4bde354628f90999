"""Defaults that adapt to the model."""

import copy
import math

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    METHODS,
    fit,
    history,
    holding,
    manifest,
    mostly_slow,
    same,
    state,
    trained,
    vestige,
    weights,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from vestige import configs
from vestige.callbacks import StopWhenForgotten
from vestige.core.settings import instantiate
from vestige.datamodules import Digits, Pass, Records
from vestige.evaluation.preflight import accuracy_on
from vestige.lightning_modules import SSD, FineTune, NegGrad, Unlearner
from vestige.lightning_modules.refitting import absorb_statistics
from vestige.lightning_modules.strength import FINEST, Reading, best_level, next_level

ALONE = "--references 0 --curves accuracy --trainer.enable_progress_bar false"
SEARCHING = [name for name, cls in METHODS.items() if cls(nn.Identity()).searches]
REQUEST = Digits().forgetting(classes=[8])


@pytest.fixture(scope="module")
def model():
    return trained(epochs=15)


@given(st.floats(-4, 4))
def test_the_search_ends_just_short_of_the_edge(edge):
    tried, level = {}, 0.0
    while level is not None:
        tried[level] = Reading(0 if level <= edge else 0.1)
        level = next_level(tried, repairs=False, cheap=True)
    assert edge - FINEST <= best_level(tried) <= edge
    assert len(tried) <= 10


@given(st.integers(-3, 3))
def test_a_method_that_repairs_is_searched_on_both_sides(peak):
    tried, level = {}, 0.0
    while level is not None:
        tried[level] = Reading(abs(level - peak) / 10)
        level = next_level(tried, repairs=True, cheap=False)
    assert best_level(tried) == peak


def test_quality_comes_before_the_class():
    tried = {0: Reading(0, 0.9), 1: Reading(0.03, 0.5), 2: Reading(0.1, 0), 3: Reading(math.inf)}
    assert best_level(tried) == 1


@pytest.mark.parametrize(
    "name", mostly_slow(SEARCHING, "UNSIR", "FineTune", "SSD", "DELETE", "SCRUB", "SVDProjection")
)
def test_defaults_remove_a_class_and_keep_the_rest(name, model):
    network, rows = fit(METHODS[name](copy.deepcopy(model), seed=0), REQUEST).network, REQUEST.rows
    others = rows.test[REQUEST.records.y[rows.test] != 8]
    assert accuracy_on(network, REQUEST, others) > accuracy_on(model, REQUEST, others) - 0.05
    assert (
        accuracy_on(network, REQUEST, rows.forget) < 0.5 < accuracy_on(model, REQUEST, rows.forget)
    )


def test_an_ascent_adapts_to_the_scale_of_the_inputs(model):
    """The same function on inputs a hundred times as large, where a fixed rate explodes."""
    large = holding(Records.of(REQUEST.records.x * 100, REQUEST.records.y, range(10)))
    data, network = large.with_rows(REQUEST.rows), copy.deepcopy(model)
    network.body[1].weight.data /= 100
    rate = fit(NegGrad(copy.deepcopy(model), seed=0), REQUEST).lr
    fixed = fit(NegGrad(copy.deepcopy(network), lr=rate, epochs=8, seed=0), data).network
    adapted = fit(NegGrad(network, seed=0), data).network
    assert accuracy_on(fixed, data, data.rows.retain) < 0.5
    assert accuracy_on(adapted, data, data.rows.retain) > 0.9


@pytest.mark.parametrize("cls", [FineTune, SSD])
def test_the_chosen_values_repeat_the_run_for_less(cls, model):
    searched = fit(cls(copy.deepcopy(model), seed=0), REQUEST)
    again = fit(cls(copy.deepcopy(model), seed=0, **searched.settings()), REQUEST)
    assert "search" not in again.resume_state
    assert same(state(searched.network), state(again.network))
    assert len(searched.resume_state["search"]["trials"]) > 1
    assert searched.meter.flops > again.meter.flops * (2 if cls is FineTune else 1)


def test_a_given_option_is_kept(model):
    method = fit(FineTune(copy.deepcopy(model), epochs=1, schedule="constant", seed=0), REQUEST)
    assert (method.epochs, method.schedule) == (1, "constant")
    assert all(
        trial["options"].keys() == {"lr"} for trial in method.resume_state["search"]["trials"]
    )


@pytest.mark.parametrize("cls", [FineTune, NegGrad])
def test_the_search_reads_no_audit_row_and_a_blind_one_no_forgotten_row(cls, model):
    x, rows = REQUEST.records.x.copy(), REQUEST.rows
    x[np.concatenate([REQUEST.held_out()[1], rows.forget[: None if cls is FineTune else 0]])] = (
        np.nan
    )
    poisoned = holding(Records.of(x, REQUEST.records.y, range(10))).with_rows(rows)
    clean, other = (fit(cls(copy.deepcopy(model), seed=0), data) for data in (REQUEST, poisoned))
    assert clean.resume_state["search"] == other.resume_state["search"]


def test_no_config_of_a_paper_searches():
    names = [name for name in configs.names() if name.startswith(("authors/", "mirage/", "mia-"))]
    specs = [yaml.safe_load(configs.find(name).read_text())["model"] for name in names]
    methods = [
        instantiate(spec, Unlearner, nn.Identity()) for spec in specs if "class_path" in spec
    ]
    assert len(methods) > 25
    assert not any(method.searches for method in methods)


def test_a_run_saves_its_search_and_its_config_repeats_it(original, tmp_path, capsys):
    options = "--model FineTune --forget.fraction 0.1", ALONE
    assert vestige("unlearn --original", original, *options, "--out", tmp_path / "a") == 0
    result = manifest(tmp_path / "a")
    assert result["search"]["options"].items() <= result["method"]["init_args"].items()
    assert f"--model.lr {result['search']['options']['lr']}" in capsys.readouterr().out
    assert vestige("unlearn --config", tmp_path / "a" / "config.yaml", "--out", tmp_path / "b") == 0
    assert same(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert manifest(tmp_path / "b")["cost"]["flops"] == result["cost"]["flops"]


def test_a_wreck_is_said_first_and_fails(original, tmp_path, capsys):
    """This model names the forgotten class for everything."""
    options = "--config authors/unsir --forget.classes [8]", ALONE, "--out", tmp_path / "a"
    for _ in range(2):
        assert vestige("unlearn --original", original, *options) == 1
        said = capsys.readouterr().out
        assert said.startswith("UNSIR wrecked the model")
        assert "hardly moved" not in said
    assert manifest(tmp_path / "a")["status"] == "done"


@pytest.mark.parametrize("rate", ["", "--model.lr 0.02"])
@pytest.mark.parametrize("count", [1, 5])
def test_an_ascent_on_a_few_records_ends_before_it_does_harm(count, rate, original, tmp_path):
    options = f"--model NegGrad {rate} --forget.fraction {count / 899}", ALONE
    assert vestige("unlearn --original", original, *options, "--out", tmp_path) == 0
    rows, result = history(tmp_path), manifest(tmp_path)
    assert result["changed"]
    assert rows[result["epoch"]]["accuracy/test"] >= rows[0]["accuracy/test"] - 0.05


def test_batch_norm_takes_up_new_statistics_without_changing_the_outputs():
    network, rows = trained("cnn"), REQUEST.rows.retain[REQUEST.records.y[REQUEST.rows.retain] < 3]
    x, before = REQUEST.inputs(rows), copy.deepcopy(network)
    absorb_statistics(network, REQUEST.in_order(rows, x.device))
    assert torch.allclose(network(x), before(x), atol=1e-3)
    assert torch.allclose(network.train()(x), before(x), atol=1e-2)
    assert not torch.allclose(copy.deepcopy(before).train()(x), before(x), atol=1)


def test_a_class_that_stays_is_said_to(original, tmp_path, capsys):
    options = "--model DELETE --model.lr 0.00001 --forget.classes [8]", ALONE
    assert vestige("unlearn --original", original, *options, "--out", tmp_path) == 0
    assert "so the request is not met" in capsys.readouterr().out


def test_a_dip_that_the_search_saw_recover_does_not_end_the_run(model):
    class Dips(FineTune):
        def end_epoch(self):
            # Wrong for one epoch, and then as before.
            self.network.head.weight.data *= -1
            self.network.head.bias.data *= -1

        def passes(self, rows):
            return [Pass(rows.retain[:2], 2)]

        def rate(self, epoch):
            return 0.0

    def last_epoch(**options):
        method = Dips(copy.deepcopy(model), epochs=2, **options)
        fit(method, REQUEST, stopper := StopWhenForgotten())
        return stopper.epoch

    assert (last_epoch(lr=0.1), last_epoch()) == (0, 2)

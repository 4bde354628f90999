"""Operations are counted as torch's own counter and the textbook count them."""

import copy

import pytest
import torch
from helpers import NETWORKS, fit, manifest, trained, vestige
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from vestige.datamodules import Digits
from vestige.lightning_modules import COLA, SCRUB, Classifier, Retrain
from vestige.lightning_modules.cost import Counter, Meter, Outline
from vestige.recipes import BuiltInTraining, trainers

DATA = Digits(train_rows=300)


def counted(network, x):
    with Counter() as counter:
        output = network(x)
        (output[0] if isinstance(output, tuple) else output).sum().backward()
    return counter.flops


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_count_is_torchs(kind):
    network, x = NETWORKS[kind](), torch.rand(6, 1, 8, 8)
    with FlopCounterMode(display=False) as theirs:
        network(x).sum().backward()
    assert counted(network, x) == theirs.get_total_flops()


def test_grouped_and_recurrent_layers_count_each_weight_six_times_a_position():
    x = torch.rand(5, 8, 7, requires_grad=True)
    assert counted(nn.Conv1d(8, 8, 3, groups=8), x) == 6 * 24 * 5 * 5
    assert counted(nn.LSTM(7, 4), x) == pytest.approx(6 * 16 * 11 * 40, rel=0.05)


@pytest.mark.parametrize("bursts", [False, True])
def test_a_training_costs_what_the_textbook_says(bursts):
    module = Classifier(nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), epochs=3, batch_size=32)
    if bursts:
        trainers.fit(trainers.side_trainer({"enable_progress_bar": False}, ""), module, DATA)
    else:
        fit(module, DATA)
    # No gradient is taken of the inputs. Adam has twelve operations a weight.
    assert module.meter.flops == 3 * (300 * 4 * 640 + 10 * 12 * 650)


@pytest.mark.parametrize("cls", [SCRUB, COLA])
def test_counting_twice_gives_the_count_of_every_step(cls, monkeypatch):
    network, data = trained("cnn", DATA, epochs=1), DATA.forgetting(classes=[8])

    def flops():
        method = cls(copy.deepcopy(network), lr=1e-3, epochs=4, batch_size=16, seed=0)
        return fit(method, data).meter.flops

    sampled, counting = flops(), Meter.counting
    monkeypatch.setattr(Meter, "counting", lambda self, _=None, ranks=1: counting(self))
    assert flops() == sampled


@pytest.mark.parametrize(
    "options", [{}, {"max_steps": 10}, {"limit_train_batches": 0.4}, {"limit_train_batches": 2}]
)
def test_a_retrain_is_priced_without_running_it(options):
    model, data = {"epochs": 4, "batch_size": 54}, DATA.forgetting(fraction=0.1)
    outline = BuiltInTraining(data={}, network={}, model=model, trainer=options, seed=0).outline(
        data
    )
    method = fit(Retrain(NETWORKS["cnn"](), **model), data, **options)
    assert outline.flops(method.network, data) == pytest.approx(method.meter.flops, rel=0.01)
    assert (outline == Outline(4, 54)) == (not options)


@pytest.mark.slow
def test_a_study_gives_the_same_table_twice(original, tmp_path):
    grid = "--requests '{eight: {classes: [8]}}' --methods '{FastRetrain: {}, DELETE: {}}'"
    options = grid, "--references 1 --curves accuracy --original", original
    for name in "ab":
        assert vestige("study", *options, "--out", tmp_path / name) == 0
    first, second = ((tmp_path / name / "results.md").read_text("utf-8") for name in "ab")
    assert first == second
    assert "| references |" in first
    fast = manifest(tmp_path / "a/model/seed-0/eight/FastRetrain")
    share = fast["method"]["init_args"]["sweeps"] / 8
    assert fast["cost"]["share_of_retrain"] == pytest.approx(share, rel=0.1)

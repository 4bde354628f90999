import copy

import numpy as np
import pytest
import torch
from helpers import fit, report, same, state, vestige
from torch import nn
from torch.nn import functional as F

from vestige.core.inputs import Inputs
from vestige.datamodules import Digits
from vestige.datamodules.eval_sets import eval_set_of
from vestige.evaluation.observe import read
from vestige.evaluation.preflight import accuracy_on
from vestige.evaluation.references import train_all
from vestige.evaluation.relearning import Effort, relearn
from vestige.lightning_modules import Classifier, FastRetrain, FineTune, LastLayers
from vestige.networks import Taps, keep_frozen, prefix, row_memory
from vestige.networks.frozen import frozen_layers, in_training
from vestige.networks.prefix import sharing
from vestige.networks.running import SHORTCUTS, call, call_plainly
from vestige.recipes import BuiltInTraining, OwnTraining, Recipe
from vestige.recipes.trained import Trained
from vestige.recipes.training import Job
from vestige.workflows import judge

DATA = Digits(train_rows=200, test_rows=100)
X = DATA.inputs(DATA.rows.train[:40])
RAN = []


class Counted(nn.Conv2d):
    def forward(self, x):
        RAN.append(len(x))
        return super().forward(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(32, 32, 1)

    def forward(self, x):
        return x + self.conv(x)


class Net(nn.Module):
    def __init__(self, quirk=""):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.stem = nn.Sequential(Counted(1, 32, 3, padding=1), nn.BatchNorm2d(32))
            self.body = nn.Sequential(nn.Conv2d(32, 32, 3, 1, 1), nn.Dropout(0.2), nn.MaxPool2d(2))
        self.stem.requires_grad_(False), self.body.requires_grad_(False)
        self.act, self.drop, self.head = nn.ReLU(True), nn.Dropout(0.1), nn.Linear(512, 10)
        self.block = Block() if quirk == "residual" else nn.Identity()
        self.gain = nn.Parameter(torch.ones(())) if quirk == "learned gain" else 1
        self.quirk = quirk

    def forward(self, x):
        x = x * self.gain * (2 if self.quirk == "brighter" else 1)
        if self.quirk == "noisy":
            x = F.dropout(x, 0.1, self.training)
        if self.quirk == "batch mean":
            x = x - x.mean(0)
        early = self.act(self.stem(x))
        out = self.head(self.drop(self.act(self.block(self.body(early))).flatten(1)))
        return out + early.mean((2, 3))[:, :10] if self.quirk == "skip" else out


@pytest.fixture(autouse=True)
def nothing_remembered():
    prefix.forget_all()


def shared(network, x=X, example=X[:2]):
    with sharing(network, lambda: example):
        gate = network in SHORTCUTS and SHORTCUTS[network].prefix.gate
        RAN.clear()
        return call(network, x), gate, sum(RAN)


@pytest.mark.parametrize(("quirk", "gate"), [("", "drop"), ("residual", "block")])
def test_a_second_model_runs_no_frozen_layer_and_gets_its_own_gradients(quirk, gate):
    assert shared(keep_frozen(Net(quirk)).eval())[2] >= len(X) - 2
    second, results = in_training(keep_frozen(Net(quirk))), []
    for run in (lambda: shared(second), lambda: [call_plainly(second, X)]):
        torch.manual_seed(1)
        out, *about = run()
        assert about in ([gate, 0], [])
        results.append([out, *torch.autograd.grad(out.square().sum(), second.head.weight)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("quirk", ["learned gain", "noisy", "batch mean", "skip"])
def test_a_network_that_would_change_shares_nothing(quirk):
    network = keep_frozen(Net(quirk)).eval()
    out, gate, _ = shared(network)
    assert not gate
    assert torch.equal(out, network(X))


@pytest.mark.parametrize("change", ["weight", "statistics", "code"])
def test_other_frozen_layers_never_get_these_ones_outputs(change):
    shared(keep_frozen(Net()).eval())
    other = keep_frozen(Net("brighter" if change == "code" else "")).eval()
    if change != "code":
        (other.body[0].bias if change == "weight" else other.stem[1].running_mean).data[3] += 1
    out, gate, _ = shared(other)
    assert gate
    torch.testing.assert_close(out, other(X), atol=1e-5, rtol=1e-4)


def test_gradients_of_inputs_and_hooks_get_the_real_layers():
    network, x, seen = keep_frozen(Net()).eval(), X.clone().requires_grad_(), []
    shared(network)
    assert torch.autograd.grad(shared(network, x)[0].sum(), x)[0].any()
    network.body[0].register_forward_hook(lambda _, inputs, out: seen.append(len(out)))
    shared(network)
    assert seen[-1] == len(X)


def test_probes_read_frozen_layers_without_running_them_again():
    taps = Taps({"early": ["stem"], "middle": ["body.0:input"], "last": ["head:input"]})
    rows, network = DATA.rows.train, keep_frozen(Net())
    read(keep_frozen(Net()), DATA, rows, taps)
    RAN.clear()
    found = read(network, DATA, rows, taps)
    assert sum(RAN) < 10
    plain = Net()
    plain.load_state_dict(network.state_dict())
    for name, values in read(plain, DATA, rows, taps).items():
        np.testing.assert_allclose(found[name], values, atol=1e-4)


@pytest.mark.parametrize("history", ["other batches", "full memory"])
def test_a_model_has_the_same_bits_whatever_ran_before(history, monkeypatch):
    first = keep_frozen(Net())
    second = copy.deepcopy(first)
    fit(Classifier(first, seed=0, epochs=2, batch_size=7), DATA)
    prefix.forget_all()
    if history == "full memory":
        monkeypatch.setattr(row_memory, "MOST_BYTES", 10_000)
    read(second, DATA, np.arange(len(DATA.records))[::-3].copy())
    fit(Classifier(second, seed=0, epochs=2, batch_size=7), DATA)
    assert same(state(first), state(second))
    assert not SHORTCUTS


@pytest.mark.parametrize("trained_layers", [0, 1])
def test_a_transformer_runs_each_text_once_however_it_is_padded(trained_layers):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    network = transformers.BertForSequenceClassification(config).eval()
    network.bert.requires_grad_(False)
    network.bert.encoder.layer[2 - trained_layers :].requires_grad_()
    mask = (torch.arange(20) < torch.tensor([9, 14, 12, 7, 13])[:, None]).long()
    wide = Inputs({"input_ids": torch.randint(1, 50, (5, 20)) * mask, "attention_mask": mask})
    narrow = wide.map(lambda part: part[:, :14])
    with sharing(keep_frozen(network), lambda: narrow[:2]):
        call(network, narrow)
        memory = SHORTCUTS[network].prefix.memory
        torch.testing.assert_close(call(network, wide).logits, network(**wide.parts).logits)
    assert len(memory.rows) == 5


def test_heads_train_as_a_stack_and_equal_heads_trained_alone():
    spec, model = {"class_path": f"{__name__}.Net"}, {"epochs": 2, "optimizer": "sgd", "lr": 0.01}
    recipe = BuiltInTraining(data={}, network=spec, model=model, seed=0, frozen_statistics=True)
    members = train_all(recipe, DATA, [(DATA.rows.train, k) for k in (1, 2, 3)], {}, "")
    alone = Classifier(recipe.new_network(DATA, 3), seed=3, **model)
    fit(alone, DATA)
    assert members[2].stack
    assert same(state(members[2].network), state(alone.network), 2e-5)


@pytest.mark.parametrize("method", [FineTune, LastLayers])
def test_methods_refit_statistics_unless_they_are_known_to_be_frozen(method):
    for network, kept in ((keep_frozen(Net()), True), (Net(), False)):
        fit(method(network, lr=0.01, epochs=1), DATA.forgetting(fraction=0.1))
        assert (not network.stem[1].running_mean.any()) == kept


@pytest.mark.parametrize("drifted", [False, True])
def test_an_adopted_model_shows_whether_its_frozen_statistics_moved(drifted, here):
    network = Net() if drifted else keep_frozen(Net())
    fit(Classifier(network, epochs=6, lr=0.01), Digits())
    torch.save(network.state_dict(), "mine.pt")
    training = f"--data Digits --network {__name__}.Net --model.epochs 1"
    assert vestige("adopt", training, "--weights mine.pt --out a") == 0
    assert vestige("unlearn --original a --forget.fraction 0.02 --attest random --out b") == 0
    retrained = Trained.open(here / "b").network()
    assert bool(retrained.stem[1].running_mean.any()) == drifted
    assert ("stem" in frozen_layers(retrained)) != drifted
    prefix.forget_all()
    assert vestige("verify b") == 0


def test_a_deletion_and_its_audit_run_each_row_about_once(here):
    training = f"--data Digits --network {__name__}.Net --model.epochs 3 --attest random"
    assert vestige("train", training, "--out a") == 0
    prefix.forget_all()
    RAN.clear()
    assert vestige("unlearn --original a --forget.fraction 0.02 --out b") == 0
    assert vestige("audit b --html false --out c") == 0
    assert report(here / "c")["candidates"][0]["verdict"] == "exact"
    assert 1 < sum(RAN) / 1797 < 2


def test_relearning_trains_a_frozen_weight_only_where_a_model_has_changed_it():
    data = DATA.forgetting(fraction=0.2)
    eval_set, own = eval_set_of(data, "audit"), Net()
    sparing, everything = Effort.of(None, [Net(), Net()]), Effort()
    assert "body.0.weight" in sparing.fixed

    def agree():
        one, other = (relearn(own, data, eval_set, e).popitem()[1] for e in (sparing, everything))
        return np.array_equal(one, other, equal_nan=True)

    assert not agree()
    for weight in own.parameters():
        weight.data += 0.01
    assert agree()
    unrelated = [nn.Linear(2, 2).requires_grad_(False) for _ in range(2)]
    assert not Effort.of(None, unrelated).fixed


def adapted(x):
    network = Net()
    network.stem(x)
    return network.eval()


class Backbone(Recipe):
    def __init__(self, adapts: bool):
        self.adapts = adapts

    def untrained(self, rows, seed):
        return adapted(self.expose(None, rows)[1]) if self.adapts else Net().eval()

    fit = untrained

    def expose(self, model, rows):
        return model, torch.stack([x for x, _ in rows])

    def logits(self, model, rows):
        return model(self.expose(model, rows)[1])


@pytest.mark.parametrize("adapts", [False, True])
def test_statistics_that_a_recipe_takes_from_its_rows_are_not_frozen(adapts):
    spec = {"class_path": f"{__name__}.Backbone", "init_args": {"adapts": adapts}}
    (result,) = OwnTraining(data={}, recipe=spec, seed=0).train([Job(DATA, 0)], {}, "")
    assert ("network.stem" in frozen_layers(result.network)) != adapts


def test_the_audit_finds_the_originals_statistics_in_a_layer_that_is_called_frozen():
    data, original = (
        DATA.forgetting(fraction=0.2),
        keep_frozen(adapted(DATA.inputs(DATA.rows.train))),
    )
    method = fit(FineTune(copy.deepcopy(original), lr=0.01, epochs=1), data)
    for reference, faults in ((adapted(data.inputs(data.rows.retain)), 1), (original, 0)):
        found = judge(method.network, data, original, [reference])["faults"]
        assert sum("BatchNorm" in fault["reason"] for fault in found) == faults


def test_a_layer_that_was_trained_cannot_be_adopted_as_frozen(here, refused):
    network = Net()
    network.body.requires_grad_()
    fit(Classifier(network, epochs=1, lr=0.01), Digits())
    torch.save(network.state_dict(), "mine.pt")
    training = f"--data Digits --network {__name__}.Net --weights mine.pt --out a"
    assert "body.0.weight" in refused("adopt", training)


def test_fast_retrain_overcomes_a_pretrained_head_for_other_classes():
    start = keep_frozen(Net())
    fit(Classifier(start, epochs=8, lr=0.01, seed=0), Digits())
    start.head.weight.data = start.head.weight.data.roll(1, 0)
    data = Digits().forgetting(fraction=0.02)
    method = FastRetrain(copy.deepcopy(start), fresh=lambda: copy.deepcopy(start), seed=0)
    assert accuracy_on(fit(method, data).network, data, data.rows.test) > 0.8


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(600, 600).requires_grad_(False), nn.Linear(600, 2)

    def forward(self, x):
        return self.head((self.body(x) * x).mean(1))


def test_rows_of_another_length_than_the_trials_run_in_full():
    network, x = keep_frozen(Pooled()).eval(), torch.randn(4, 5, 600)
    out, gate, _ = shared(network, x, example=x[:, :3])
    assert gate
    assert torch.equal(out, network(x))

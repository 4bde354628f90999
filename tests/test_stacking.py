import copy

import pytest
import torch
from helpers import METHODS, NETWORKS, REQUESTS, fit, same, state, trained, unsearched
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Dataset, StackDataset, TensorDataset

from vestige.datamodules import Digits, TorchDataset
from vestige.evaluation.references import train_all
from vestige.lightning_modules import Classifier, GradientUnlearner
from vestige.networks.sparse import SparseProduct, is_sparse
from vestige.networks.stacking import can_stack
from vestige.recipes import BuiltInTraining, trainers

DATA = Digits(train_rows=401)
CPU = {"accelerator": "cpu"}


class Mine(nn.Module):
    def __init__(self, quirk=""):
        super().__init__()
        self.a, self.b, self.out = nn.Linear(64, 16), nn.Linear(16, 16), nn.Linear(16, 10, False)
        self.norm, self.quirk = nn.LayerNorm(16), quirk
        if quirk == "tied":
            self.c = self.b
        if quirk == "bare weight":
            self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        x = torch.tanh(self.a(x.view(len(x), -1)))
        x = x + self.b(self.norm(x))
        if self.quirk == "functional dropout":
            x = F.dropout(x, 0.5, self.training)
        if self.quirk == "batch mean":
            x = x - x.mean(0)
        if self.quirk == "reads a weight":
            return F.linear(x, self.out.weight)
        return self.out(x)


@pytest.mark.parametrize(
    ("network", "options", "model", "stacks"),
    [
        ("vestige.networks.MLP", {"hidden": [32, 16]}, {"weight_decay": 0.01}, True),
        ("vestige.networks.MLP", {"dropout": [0.3, 0.2]}, {"optimizer": "sgd", "lr": 0.05}, True),
        ("vestige.networks.MLP", {"batch_norm": True}, {"optimizer": "sgd", "lr": 0.01}, True),
        (f"{__name__}.Mine", {}, {"optimizer": "adamw", "schedule": "cosine"}, True),
        (f"{__name__}.Mine", {}, {"clip_norm": 0.1}, False),
        ("vestige.networks.SmallCNN", {}, {"optimizer": "sgd"}, False),
    ],
)
def test_a_member_equals_the_same_model_trained_alone(network, options, model, stacks):
    recipe = BuiltInTraining(
        data={},
        network={"class_path": network, "init_args": options},
        model={"epochs": 3, **model},
        seed=0,
    )
    jobs = [(DATA.rows.train[k : k + 321], 10 + k) for k in range(3)]
    members = train_all(recipe, DATA, jobs, CPU, "")
    for member, (rows, seed) in zip(members, jobs, strict=True):
        alone = Classifier(recipe.new_network(DATA, seed), seed=seed, **recipe.model)
        before = state(alone.network)
        fit(alone, DATA.training_on(rows))
        assert bool(member.stack) == stacks
        assert same(state(member.network), state(alone.network), 2e-5)
        assert not same(state(member.network), before, 5e-4)


@pytest.mark.parametrize(
    "quirk", ["tied", "bare weight", "functional dropout", "batch mean", "reads a weight"]
)
def test_a_network_that_would_change_is_not_stacked(quirk):
    x = DATA.inputs(DATA.rows.train[:4])
    assert can_stack([Mine(), Mine()], x)
    assert not can_stack([Mine(quirk), Mine(quirk)], x)


@pytest.mark.parametrize("name", [n for n in METHODS if issubclass(METHODS[n], GradientUnlearner)])
def test_bursts_give_the_weights_of_single_steps(name):
    network, data = trained("cnn", DATA, epochs=1), DATA.forgetting(**REQUESTS["classes"])
    options = {
        **unsearched(name),
        "seed": 0,
        "epochs": 2,
        "batch_size": 5,
        **{"UNSIR": {"noise_rows": 2}}.get(name, {}),
    }
    single, burst = (METHODS[name](copy.deepcopy(network), **options) for _ in range(2))
    fit(single, data)
    trainers.fit(trainers.side_trainer(CPU, ""), burst, data)
    assert not burst.automatic_optimization
    assert same(state(single.network), state(burst.network))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_replayed_graph_gives_the_weights_of_single_steps():
    network = NETWORKS["mlp"]()
    options = {"seed": 0, "epochs": 3, "optimizer": "sgd", "lr": 0.05, "schedule": "cosine"}
    single, burst = (Classifier(copy.deepcopy(network), **options) for _ in range(2))
    fit(single, DATA, accelerator="cuda")
    trainers.fit(trainers.side_trainer({"accelerator": "cuda"}, ""), burst, DATA)
    assert same(state(single.network), state(burst.network), 1e-5)


class Embedded(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList([nn.Embedding(7, 4), nn.Embedding(7, 3, padding_idx=0)])
        self.top = nn.Sequential(nn.Linear(12, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))

    def forward(self, codes, numbers):
        looked_up = [table(codes[:, k]) for k, table in enumerate(self.tables)]
        return self.top(torch.cat([*looked_up, numbers], 1))


def coded_rows() -> Dataset:
    draws = torch.Generator().manual_seed(0)
    codes, numbers = (
        torch.randint(7, (300, 2), generator=draws),
        torch.randn(300, 5, generator=draws),
    )
    return StackDataset(TensorDataset(codes, numbers), codes[:, 0] % 3)


def test_embeddings_batch_norm_and_several_inputs_stack():
    data = TorchDataset(train=coded_rows())
    spec, model = (
        {"class_path": f"{__name__}.Embedded"},
        {"epochs": 3, "optimizer": "sgd", "lr": 0.1},
    )
    recipe = BuiltInTraining(data={}, network=spec, model=model, seed=0)
    members = train_all(recipe, data, [(data.rows.train, seed) for seed in (1, 2, 3)], CPU, "")
    for member in members:
        alone = Classifier(recipe.new_network(data, member.seed), seed=member.seed, **model)
        fit(alone, data)
        assert member.stack
        assert same(state(member.network), state(alone.network), 2e-5)
        assert not member.network.tables[1].weight[0].any()


@pytest.mark.parametrize("density", [0, 0.03, 0.5])
def test_the_sparse_product_has_the_values_and_gradients_of_the_dense_one(density):
    torch.manual_seed(0)
    rows = torch.randn(3, 7, 50) * (torch.rand(3, 7, 50) < density)
    weight, pull = torch.randn(3, 50, 9, requires_grad=True), torch.randn(3, 7, 9)
    sparse, dense = (
        [out, *torch.autograd.grad(out, weight, pull)]
        for out in (SparseProduct.apply(rows, weight), rows @ weight)
    )
    torch.testing.assert_close(sparse, dense)
    assert is_sparse(rows, 256) == (density < 0.5)
    assert not is_sparse(rows.requires_grad_(), 256)

import pytest
import torch
from torch import nn

from vestige.core.errors import InputError
from vestige.datamodules import Digits
from vestige.evaluation.auditor import Auditor
from vestige.lightning_modules import Fisher
from vestige.networks import MLP, SmallCNN, find_taps
from vestige.networks.running import forward
from vestige.networks.taps import find_head
from vestige.recipes import BuiltInTraining


class Awkward(nn.Module):
    """The head is declared first, activations are functions, and one layer never runs."""

    def __init__(self):
        super().__init__()
        self.out = nn.Linear(6, 3)
        self.unused = nn.Linear(2, 3)
        self.conv = nn.Conv2d(1, 4, 3)
        self.second = nn.Conv2d(4, 5, 3)
        self.dense = nn.Linear(5, 6)

    def forward(self, x):
        x = self.second(self.conv(x).relu_()).relu_()
        return self.out(self.dense(x.mean((2, 3))).relu_())


def test_three_depths_are_found_in_running_order():
    network, x = Awkward(), torch.randn(7, 1, 8, 8)
    logits, features = find_taps(network, x).read(network, x)
    assert {k: v.shape[1] for k, v in features.items()} == {
        "early": 4,
        "middle": 5,
        "penultimate": 6,
    }
    assert torch.allclose(features["early"], network.conv(x).relu().mean((2, 3)))
    assert torch.allclose(network.out(features["penultimate"]), logits)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())


def test_a_named_layer_is_read_before_an_in_place_activation():
    network, x = Awkward(), torch.randn(7, 1, 8, 8)
    assert find_taps(network, x, ["dense"]).read(network, x)[1]["dense"].min() < 0
    for name, message in (("nope", "no layer 'nope'"), ("unused", "gave no tensor")):
        with pytest.raises(InputError, match=message):
            find_taps(network, x, [name]).read(network, x)


def test_tokens_are_averaged():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    network, x = nn.Sequential(layer, nn.Flatten(), nn.Linear(40, 3)).eval(), torch.randn(4, 5, 8)
    features = find_taps(network, x, ["0"]).read(network, x)[1]
    assert torch.allclose(features["0"], layer(x).mean(1), atol=1e-6)


@pytest.mark.parametrize("network", [MLP((1, 8, 8), 3), SmallCNN((1, 8, 8), 3)])
def test_shipped_networks_end_at_the_head(network):
    x = torch.randn(4, 1, 8, 8)
    logits, features = find_taps(network, x).read(network, x)
    assert len(features) >= 2
    assert torch.allclose(network.head(features["penultimate"]), logits)


class Ending(nn.Module):
    def __init__(self, how: str):
        super().__init__()
        self.how, self.body = how, nn.Linear(64, 12)
        self.head, self.other = nn.Linear(12, 10), nn.Linear(12, 10)

    def forward(self, x):
        h = self.body(x.flatten(1)).relu()
        z, unused = self.head(h), self.other(h)
        return ENDINGS[self.how](z, unused)


ENDINGS = {
    "plain": lambda z, _: z,
    "temperature": lambda z, _: z / 3,
    "log_softmax": lambda z, _: z.log_softmax(1),
    "softmax": lambda z, _: z.softmax(1),
    "sigmoid": lambda z, _: z.sigmoid(),
    "two heads": lambda z, other: z + 5 * other,
    "relu": lambda z, _: z.relu(),
}


@pytest.mark.parametrize("how", ENDINGS)
def test_the_head_is_the_layer_that_gives_the_logits_and_probabilities_are_undone(how):
    data, spec = Digits(), {"class_path": f"{__name__}.Ending", "init_args": {"how": how}}
    network = BuiltInTraining(data={}, network=spec, model={}, seed=0).new_network(data, 0)
    x = data.inputs(data.rows.test[:9])
    headless = how in ("two heads", "relu")
    assert find_head(network, x[:2]) == (None if headless else "head")
    if how in ("softmax", "sigmoid"):
        logits = network.head(network.body(x.flatten(1)).relu())
        assert torch.allclose(forward(network, x).softmax(1), logits.softmax(1), atol=1e-6)
    request = data.forgetting(classes=[3])
    if headless:
        with pytest.raises(InputError, match="outputs of one nn"):
            Fisher(network).accept(request)
    controls = Auditor(request, network, [network] * 3).controls
    assert len(controls) == (1 if headless else 3)
    assert headless or (controls["masked logit"].logits.argmin(1) == 3).all()

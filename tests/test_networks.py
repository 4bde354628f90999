import pytest
import torch
import yaml
from helpers import three_commands
from torchvision import models

from vestige import configs
from vestige.core.errors import InputError
from vestige.networks import Parties, ResNet18, SixConv, find_taps, torchvision_model
from vestige.networks.building import build

SHAPES = {"a": (3, 32, 32), "b": (3, 128, 128), "c": (600,), "d": (6169,)}


@pytest.mark.parametrize("letter", SHAPES)
@pytest.mark.parametrize("group", "123")
def test_the_mia_defence_networks_run_and_can_be_tapped(group, letter):
    spec = yaml.safe_load(configs.find(f"mia-defence/{group}{letter}").read_text())["network"]
    network, x = build(spec, SHAPES[letter], 8, 0), torch.randn(2, *SHAPES[letter])
    logits, features = find_taps(network, x).read(network, x)
    assert logits.shape == (2, 8)
    assert "penultimate" in features


def test_resnet18_is_torchvisions_and_six_conv_has_six():
    models.resnet18(num_classes=7).load_state_dict(ResNet18((3, 32, 32), 7).state_dict())
    convs = [m for m in SixConv((3, 32, 32), 7).modules() if isinstance(m, torch.nn.Conv2d)]
    assert [conv.out_channels for conv in convs] == [64, 64, 128, 128, 256, 256]


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "squeezenet1_1", "shufflenet_v2_x0_5"])
def test_torchvision_models_fit_the_data_and_the_stock_class(name):
    network = torchvision_model((3, 64, 64), 5, name)
    models.get_model(name, num_classes=5).load_state_dict(network.state_dict())
    assert torchvision_model((1, 64, 64), 5, name)(torch.randn(2, 1, 64, 64)).shape == (2, 5)


@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ({"parties": 2}, [14, 14]),
        ({"parties": 4}, [7] * 4),
        ({"parties": 8}, [4] * 4 + [3] * 4),
        ({"widths": [20, 8]}, [20, 8]),
    ],
)
def test_each_party_sees_only_its_slice(options, widths):
    network = Parties((1, 28, 28), 10, encoder_args={"channels": [4, 4, 6]}, **options).eval()
    assert network.widths == widths
    x = torch.randn(3, 1, 28, 28)
    other = x.clone()
    other[..., : widths[0]] += 1
    taps = find_taps(network, x)
    a, b = taps.read(network, x)[1], taps.read(network, other)[1]
    names = [f"party{k + 1}" for k in range(len(widths))]
    assert [torch.equal(a[name], b[name]) for name in names] == [False] + [True] * len(names[1:])
    assert torch.equal(torch.cat([a[name] for name in names], 1), a["penultimate"])
    assert a["early"].shape == (3, 4 * len(widths))


def test_widths_must_add_up():
    with pytest.raises(InputError, match="must share 28 columns"):
        Parties((1, 28, 28), 10, widths=[20, 20])


@pytest.mark.parametrize(
    ("network", "layer"),
    [
        ("Parties --network.encoder MLP --network.parties 4", "party4"),
        pytest.param(
            "torchvision_model --network.name shufflenet_v2_x0_5", "middle", marks=pytest.mark.slow
        ),
    ],
)
def test_audits_read_the_layers_of_these_networks(tmp_path, network, layer):
    audited = three_commands(tmp_path, f"--data Digits --data.train_rows 200 --network {network}")
    assert f"lpr/gap/{layer}" in audited["candidates"][0]["metrics"]

"""The tasks that methods are measured on."""

import json

import torch
import yaml
from adult import adult_rows
from torch import nn

from vestige import configs, datamodules

QUIET = {"enable_progress_bar": False}
FILES = {
    "CIFAR10": "cifar10-jpeg.tar.gz",
    "BrainTumor": "brain-tumor-64px.zip",
    "COVID19": "covid19-64px.zip",
    "Location30": "dataset_location.tgz",
    "YahooAnswers": "yahoo-answers-subset.tar.gz",
}


class Transformer(nn.Module):
    """Two encoder layers over an image's patches."""

    def __init__(self, input_shape: tuple[int, ...], num_classes: int, width: int = 32):
        super().__init__()
        channels, size, _ = input_shape
        self.patches = nn.Conv2d(channels, width, size // 4, size // 4)
        self.places = nn.Parameter(0.02 * torch.randn(16, width))
        layer = nn.TransformerEncoderLayer(
            width, 2, 2 * width, 0, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), False)
        self.head = nn.Linear(width, num_classes)

    def forward(self, x):
        return self.head(self.encoder(self.patches(x).flatten(2).mT + self.places).mean(1))


def task(folder, scratch, config, data=None, network=None, model=None):
    """The data, the network and the recipe of a shipped config, with these changes."""
    if config == "adult":
        path = scratch / "adult.csv"
        if not path.exists():
            adult_rows(folder)[0].to_csv(path, index=False)
        columns = {"label": "churned", "id": "row_id", "group": "customer_id"}
        rows = datamodules.Table(path=path, **columns | (data or {}))
        found = {"network": {"class_path": "vestige.networks.MLP"}, "model": {}}
    else:
        found = yaml.safe_load(configs.find(config).read_text())
        name = found["data"]["class_path"].rpartition(".")[2]
        options = found["data"].get("init_args", {}) | (data or {})
        rows = getattr(datamodules, name)(root=folder / FILES[name], **options)
    spec, network = found["network"], dict(network or {})
    if "class_path" in network:
        spec = {"class_path": network.pop("class_path")}
    spec = spec | {"init_args": spec.get("init_args", {}) | network}
    return rows, spec, found["model"] | (model or {})


def logged(path):
    """The results so far, so that a benchmark can be resumed."""
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def log(path, **result):
    with path.open("a") as file:
        print(json.dumps(result), file=file)

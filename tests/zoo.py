"""Ordinary networks of awkward shapes, on 12 features. The last one is a category's code."""

from collections import namedtuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.data import Dataset

Both = namedtuple("Both", "aux logits")


class Rows(Dataset):
    def __init__(self, start: int = 0, classes: int = 3, form: str = "tensor"):
        rng = np.random.default_rng(0)
        self.y = np.arange(240) % classes
        self.x = torch.tensor(
            rng.normal(size=(classes, 12))[self.y] + rng.normal(size=(240, 12))
        ).float()
        self.x[:, -1] = torch.arange(240) % 4
        self.start, self.form = start, form

    def __len__(self):
        return 120

    def __getitem__(self, at):
        x = self.x[self.start + at]
        parts = {"numbers": x[:-1], "code": x[-1].long()}
        forms = {"tensor": x, "tuple": tuple(parts.values()), "dict": parts}
        return forms[self.form], self.y[self.start + at]


class Plain(nn.Module):
    classes, form = 3, "tensor"

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(12, 16), nn.Linear(16, 16)
        self.head = nn.Linear(16, self.classes if self.classes > 2 else 1)
        self.alter()

    def alter(self):
        pass

    def features(self, x):
        return self.second(self.first(x).relu()).relu()

    def forward(self, x):
        return self.head(self.features(x))


class OneLogit(Plain):
    classes = 2

    def forward(self, x):
        return super().forward(x).squeeze(1)


class OneProbability(Plain):
    classes = 2

    def forward(self, x):
        return super().forward(x).sigmoid()


class TwoInputs(Plain):
    form = "tuple"

    def alter(self):
        self.table = nn.Embedding(4, 1, sparse=True)

    def forward(self, numbers, code):
        return super().forward(torch.cat([numbers, self.table(code)], 1))


class NamedInputs(TwoInputs):
    form = "dict"


class DictOutput(Plain):
    def forward(self, x):
        scores = self.head(h := self.features(x))
        return {"embedding": h, "scores": scores, "label": scores.argmax(1)}


class TupleOutput(Plain):
    def forward(self, x):
        h = self.features(x)
        return h, self.head(h)


class TrainOnlyOutput(Plain):
    def alter(self):
        self.aux = nn.Linear(12, 3)

    def forward(self, x):
        return Both(self.aux(x), super().forward(x)) if self.training else super().forward(x)


class SoftmaxWhenServing(Plain):
    def forward(self, x):
        return super().forward(x) if self.training else super().forward(x).softmax(1)


class Embedded(Plain):
    def alter(self):
        self.table = nn.Embedding(4, 12)

    def forward(self, x):
        return super().forward(x + self.table(x[:, -1].long()))


class Recurrent(Plain):
    def alter(self):
        self.first = nn.LSTM(6, 16, batch_first=True)

    def features(self, x):
        return self.second(self.first(x.view(-1, 2, 6))[0][:, -1]).relu()


class Attention(Plain):
    def alter(self):
        self.first = nn.Linear(12, 48)
        self.second = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)

    def features(self, x):
        return self.second(self.first(x).view(-1, 3, 16)).mean(1)


class Lazy(Plain):
    def alter(self):
        self.first = nn.Sequential(nn.LazyLinear(16), nn.LazyBatchNorm1d())


class Tied(Plain):
    def alter(self):
        self.third = nn.Linear(16, 16)
        self.third.weight = self.second.weight

    def features(self, x):
        return self.third(super().features(x)).relu()


class Normalised(Plain):
    def alter(self):
        self.first = nn.Sequential(
            nn.BatchNorm1d(12), self.first, nn.GroupNorm(2, 16), nn.LayerNorm(16)
        )


class WeightNorm(Plain):
    def alter(self):
        self.first, self.second = (
            nn.utils.weight_norm(self.first),
            nn.utils.spectral_norm(self.second),
        )


class Parametrised(Plain):
    def alter(self):
        parametrizations.spectral_norm(self.first)
        parametrizations.orthogonal(self.second)
        parametrizations.weight_norm(self.head)


class Double(Plain):
    def alter(self):
        self.double()


SHAPES = {
    name: cls
    for name, cls in globals().items()
    if isinstance(cls, type) and Plain in cls.__mro__[1:]
}

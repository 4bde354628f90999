"""Apart, since a reference's key hashes all the code that its network's module imports."""

import torch
from torch import nn


class Embedded(nn.Module):
    """A usual network for tables: an embedding for each category, and BatchNorm."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(40, 8) for _ in range(8))
        layers = [nn.Linear(70, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.1)]
        layers += [nn.Linear(128, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 2)]
        self.top = nn.Sequential(*layers)

    def forward(self, codes, numbers):
        looked_up = [table(codes[:, k]) for k, table in enumerate(self.tables)]
        return self.top(torch.cat([*looked_up, numbers], 1))

"""A user's own code. It knows nothing of Vestige."""

import numpy as np
import pandas as pd
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, inputs, hidden=64, num_classes=3):
        super().__init__()
        self.first = nn.Linear(inputs, hidden)
        self.drop = nn.Dropout(0.05)
        self.out = nn.Linear(hidden, num_classes)

    def forward(self, x):
        return self.out(self.drop(torch.relu(self.first(x))))


def make(folder):
    """Write train.csv, held_out.csv and model.pt. Each customer has four rows."""
    rng, rows, names = np.random.default_rng(0), 3000, np.array(["basic", "gold", "silver"])
    x = rng.normal(size=(rows, 30))
    y = (x[:, :3] + 0.7 * rng.normal(size=(rows, 3))).argmax(1)
    frame = pd.DataFrame((x * rng.uniform(1, 50, 30) + 100).round(2)).add_prefix("x")
    frame["row_id"], frame["tier"] = [f"{row:05}" for row in range(rows)], names[y]
    frame["customer_id"] = [f"C{row // 4:03}" for row in range(rows)]
    frame[:1600].to_csv(folder / "train.csv", index=False)
    frame[1600:].to_csv(folder / "held_out.csv", index=False)

    features = frame.iloc[:1600, :30]
    inputs = torch.tensor(((features - features.mean()) / features.std(ddof=0)).to_numpy()).float()
    torch.manual_seed(0)
    net, labels = Net(30), torch.tensor(y[:1600])
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(20):
        for batch in torch.randperm(1600).split(200):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(inputs[batch]), labels[batch]).backward()
            optimizer.step()
    torch.save(net.state_dict(), folder / "model.pt")

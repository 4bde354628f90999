"""Both papers' protocols in plain PyTorch and scikit-learn, as one would first write them.

A DataLoader fetches one sample at a time, models train one after another, and each metric has its
own forward pass.
"""

import copy

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

DEVICE = torch.device("cuda" if torch.cuda.device_count() else "cpu")


class Images(Dataset):
    def __init__(self, data, rows, augment):
        self.x = data.records.x[rows].transpose(0, 2, 3, 1).copy()
        self.y = data.records.y[rows]
        changes = (
            [transforms.RandomCrop(32, data.shift), transforms.RandomHorizontalFlip()]
            if augment
            else []
        )
        steps = [transforms.ToPILImage(), *changes, transforms.ToTensor()]
        self.transform = transforms.Compose([*steps, transforms.Normalize(data.mean, data.std)])

    def __len__(self):
        return len(self.y)

    def __getitem__(self, at):
        return self.transform(self.x[at]), self.y[at]


def loader(data, rows, batch_size=256, shuffle=False):
    if data.input_shape == (3, 32, 32):
        # Beside a GPU there are cores to spare for workers.
        workers = (
            {"num_workers": 4, "persistent_workers": True}
            if DEVICE.type == "cuda" and shuffle
            else {}
        )
        return DataLoader(Images(data, rows, shuffle), batch_size, shuffle, **workers)
    x = data.inputs(rows)
    columns = [x] if torch.is_tensor(x) else x.tensors()
    return DataLoader(
        TensorDataset(*columns, torch.tensor(data.records.y[rows])), batch_size, shuffle
    )


def moved(columns):
    return [column.to(DEVICE) for column in columns]


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train(network, data, rows, epochs, batch_size, optimizer, lr, weight_decay=0, schedule="", **_):
    network.to(DEVICE).train()
    options = {"lr": lr, "weight_decay": weight_decay}
    if optimizer == "sgd":
        optimizer = torch.optim.SGD(network.parameters(), momentum=0.9, **options)
    else:
        optimizer = torch.optim.Adam(network.parameters(), **options)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    batches = loader(data, rows, batch_size, True)
    for _ in range(epochs):
        for *x, y in map(moved, batches):
            step(optimizer, F.cross_entropy(network(*x), y))
        if schedule == "cosine":
            cosine.step()
    return network


@torch.no_grad()
def outputs(function, data, rows):
    return torch.cat([function(*moved(x)).cpu() for *x, _ in loader(data, rows)]).numpy()


def accuracy(network, data, rows):
    return float((outputs(network.eval(), data, rows).argmax(1) == data.records.y[rows]).mean())


def probabilities(network, data, rows):
    return outputs(lambda x: network.eval()(x).softmax(1), data, rows)


def fit_forest(fresh, data, recipe):
    rng, x, y = np.random.default_rng(0), [], []
    for _ in range(5):
        members, others = np.array_split(rng.permutation(data.rows.shadow), 2)
        shadow = train(fresh(), data, members, **recipe)
        x += [probabilities(shadow, data, members), probabilities(shadow, data, others)]
        y += [np.ones(len(members)), np.zeros(len(others))]
    x, _, y, _ = train_test_split(
        np.concatenate(x), np.concatenate(y), train_size=0.8, random_state=42
    )
    return RandomForestClassifier(100, random_state=42).fit(x, y)


def attack(forest, network, data, eval_set):
    """MIA forget and retain accuracy, and the three accuracies, on an evaluation set's rows."""
    forget, retain, unseen, test = (
        eval_set.rows[at]
        for at in (eval_set.forget, eval_set.retain, eval_set.unseen, eval_set.test)
    )
    found = [
        forest.predict(probabilities(network, data, rows)).mean()
        for rows in (forget, retain, unseen)
    ]
    accuracies = [accuracy(network, data, rows) for rows in (forget, retain, test)]
    return [(found[0] + 1 - found[2]) / 2, (found[1] + 1 - found[2]) / 2, *accuracies]


def divergence(teacher, student):
    return F.kl_div((student / 4).log_softmax(1), (teacher / 4).softmax(1), reduction="batchmean")


def unlearn(method, teacher, data, lr):
    """Yields the student after each of 30 epochs."""
    student = copy.deepcopy(teacher)
    optimizer = torch.optim.SGD(student.parameters(), lr, momentum=0.9)
    forget, retain = (loader(data, rows, 32, True) for rows in (data.rows.forget, data.rows.retain))
    rows = data.rows.train
    columns = (
        data.inputs(rows),
        torch.tensor(data.records.y[rows]),
        torch.tensor(np.isin(rows, data.rows.forget)),
    )
    everything = DataLoader(TensorDataset(*columns), 32, True)
    teach = torch.no_grad()(teacher.eval())
    for _ in range(30):
        student.train()
        for x, y in forget if method != "SFTC" else ():
            x, y = x.to(DEVICE), y.to(DEVICE)
            away = (
                F.cross_entropy(student(x), y)
                if method == "NegGrad"
                else 16 * divergence(teach(x), student(x))
            )
            step(optimizer, -away)
        for x, y in retain if method == "SCRUB" else ():
            logits = student(x := x.to(DEVICE))
            step(
                optimizer, F.cross_entropy(logits, y.to(DEVICE)) + 16 * divergence(teach(x), logits)
            )
        for batch in everything if method == "SFTC" else ():
            x, y, flagged = (column.to(DEVICE) for column in batch)
            logits, targets = student(x), teach(x)
            drawn, labels = torch.randn_like(targets[flagged]).abs(), y[flagged]
            while (behind := drawn.argmax(1) != labels).any():
                drawn[behind, labels[behind]] += torch.empty(
                    int(behind.sum()), device=DEVICE
                ).uniform_(0.5, 1)
            targets[flagged] = drawn
            step(
                optimizer,
                F.cross_entropy(logits[~flagged], y[~flagged]) + divergence(targets, logits),
            )
        yield student


def party_features(network, depth):
    """The pooled output of the first `depth` stages of every party."""

    def features(x):
        parts = zip(network.encoders, x.split(network.widths, -1), strict=True)
        return torch.cat([encoder.stages[:depth](part).mean((2, 3)) for encoder, part in parts], 1)

    return features


def mirage_audit(network, data, rows, target, others):
    """Accuracy, LPR at three depths, CKA with each of `others`, and separability."""
    result = [accuracy(network, data, rows[~target])]
    for depth in (1, 2, 3):
        x = outputs(party_features(network, depth), data, rows)
        fit_x, test_x, fit_y, test_y = train_test_split(
            x, target, test_size=0.3, stratify=target, random_state=0
        )
        scaler = StandardScaler().fit(fit_x)
        probe = LogisticRegression(max_iter=1000).fit(scaler.transform(fit_x), fit_y)
        result.append(balanced_accuracy_score(test_y, probe.predict(scaler.transform(test_x))))
    x, norm = outputs(network.embed, data, rows), np.linalg.norm
    for y in others:
        a, b = x[:5000], y[:5000]
        result.append(norm(b.T @ a) ** 2 / norm(a.T @ a) / norm(b.T @ b))
    spread = x[target].var(0, ddof=1).sum() + x[~target].var(0, ddof=1).sum()
    return [*result, norm(x[target].mean(0) - x[~target].mean(0)) ** 2 / spread]

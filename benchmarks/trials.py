"""Requests on small models, and candidates whose truth is known."""

import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from adult import adult_rows
from torch.nn import functional as F

from vestige import datamodules
from vestige.evaluation import controls
from vestige.evaluation.references import references, train_all
from vestige.lightning_modules import Classifier
from vestige.recipes import BuiltInTraining
from vestige.recipes.trainers import fit, side_trainer

CPU = {"accelerator": "cpu", "enable_progress_bar": False}
COSINE = {"schedule": "cosine", "batch_size": 128}
ROWS_A_PERSON = 5


@dataclass(frozen=True)
class Task:
    """`rows` are drawn from the dataset, and 40% of them held out."""

    dataset: str
    rows: int
    network: dict
    model: dict
    sgd_rate: float = 0.05


TASKS = {
    "Location-30": Task("location30", 5010, {"hidden": [256, 128]}, {"epochs": 20}),
    "Location-30, small": Task(
        "location30", 5010, {"hidden": [128, 96]}, {"epochs": 15, "lr": 3e-3, **COSINE}
    ),
    "MNIST": Task("mnist", 8000, {"hidden": [192, 128]}, {"epochs": 20, "lr": 3e-3, **COSINE}),
    "MNIST, small": Task("mnist", 6000, {"hidden": [64, 64]}, {"epochs": 10, "lr": 5e-3, **COSINE}),
    "CIFAR-10": Task("cifar10", 5000, {"hidden": [48, 64]}, {"epochs": 15, **COSINE}, 0.02),
    "Adult": Task("adult", 15000, {"hidden": [96, 48]}, {"epochs": 10, "lr": 3e-3, **COSINE}),
    "CIFAR-10 at 16 px, conv": Task(
        "cifar10-16", 2500, {"channels": [8, 16], "hidden": [64]}, {"epochs": 15, "lr": 5e-3}, 0.02
    ),
    "Digits, conv": Task(
        "digits",
        1797,
        {"channels": [16, 32], "hidden": [64]},
        {"epochs": 15, "lr": 0.01, **COSINE},
        0.1,
    ),
}


@cache
def arrays(folder, dataset):
    if dataset == "adult":
        with TemporaryDirectory() as scratch:
            path, ignored = Path(scratch, "adult.csv"), ("row_id", "customer_id")
            adult_rows(folder)[0].to_csv(path, index=False)
            return inputs_and_labels(datamodules.Table(path=path, label="churned", ignore=ignored))
    if dataset == "cifar10-16":
        x, y = arrays(folder, "cifar10")
        return F.avg_pool2d(torch.tensor(x), 2).numpy(), y
    makers = {
        "location30": lambda: datamodules.Location30(root=folder / "dataset_location.tgz"),
        "mnist": lambda: datamodules.MNIST(root=folder / "mnist"),
        "cifar10": lambda: datamodules.CIFAR10(root=folder / "cifar10-jpeg.tar.gz"),
        "digits": datamodules.Digits,
    }
    return inputs_and_labels(makers[dataset]())


def inputs_and_labels(data):
    rows = np.random.default_rng(0).permutation(len(data.records))[:20_000]
    return data.inputs(rows).numpy(), data.records.y[rows]


def lookalikes(x, y):
    """Made-up people: a row and its nearest neighbours in its class, so their errors correlate."""
    people = np.full(len(y), -1)
    for label in np.unique(y):
        rows = np.flatnonzero(y == label)
        flat = torch.tensor(x[rows]).flatten(1)
        for row, distances in zip(rows, torch.cdist(flat, flat).numpy(), strict=True):
            if people[row] < 0:
                free = np.flatnonzero(people[rows] < 0)
                people[rows[free[np.argsort(distances[free])[:ROWS_A_PERSON]]]] = row
    return people


@dataclass
class Trial:
    """One request, removed on its own. `size` counts its rows; None asks for a class."""

    folder: Path
    task: str
    size: int | None
    people: bool
    seed: int

    @cached_property
    def whole(self):
        task = TASKS[self.task]
        x, y = arrays(self.folder, task.dataset)
        rows = np.random.default_rng(self.seed).permutation(len(y))[: task.rows]
        groups = lookalikes(x[rows], y[rows]) if self.people else None
        return datamodules.InMemory(
            x[rows], y[rows], groups=groups, test_fraction=0.4, split_seed=self.seed
        )

    @cached_property
    def data(self):
        whole, rng = self.whole, np.random.default_rng([self.seed, self.size or 0])
        records, train = whole.records, whole.rows.train
        if self.size is None:
            return whole.forgetting(classes=[int(rng.integers(whole.num_classes))])
        if not self.people:
            return whole.forgetting(ids=rng.choice(records.ids[train], self.size, False).tolist())
        names, counts = np.unique(records.groups[train], return_counts=True)
        some = rng.choice(names[counts == ROWS_A_PERSON], self.size // ROWS_A_PERSON, False)
        return whole.forgetting(groups=some.tolist())

    @cached_property
    def recipe(self):
        task = TASKS[self.task]
        name = "SmallCNN" if "channels" in task.network else "MLP"
        network = {"class_path": f"vestige.networks.{name}", "init_args": task.network}
        return BuiltInTraining(data={}, network=network, model=task.model, seed=self.seed)

    @cached_property
    def originals(self):
        return self.trained(self.whole.rows.train, [0, 1])

    @cached_property
    def retrain(self):
        return self.trained(self.data.rows.retain, [2])[0]

    @property
    def fifth(self):
        return {"epochs": round(self.recipe.model["epochs"] / 5)}

    def trained(self, rows, seeds, **changes):
        recipe = replace(self.recipe, model=self.recipe.model | changes)
        jobs = [(rows, self.seed * 100 + k) for k in seeds]
        return [model.network for model in train_all(recipe, self.data, jobs, CPU, "")]

    def references(self, count):
        return [model.network for model in references(self.recipe, self.data, count, CPU)]

    def strangers(self):
        """Models that never saw the rows."""
        retain, sgd = self.data.rows.retain, {"optimizer": "sgd", "lr": TASKS[self.task].sgd_rate}
        return {
            "retrain": self.retrain,
            "a fifth of the epochs": self.trained(retain, [3], **self.fifth)[0],
            "another optimiser": self.trained(retain, [4], **sgd)[0],
        }

    def fakes(self):
        original, classes = self.originals[0], self.data.rows.classes
        found = {
            "original": original,
            "second original": self.originals[1],
            "rescaled logits": controls.rescaled(original, "head", 0.3),
            "last-layer LEACE": controls.erased(original, "head", self.data),
            "half reset": self.half_reset(),
        }
        if classes:
            found["masked logit"] = controls.masked(original, "head", classes)
        if self.size != 1:
            found["cancelling"] = self.cancelling()
        return found

    def kept_one(self):
        """A retrain that wrongly kept one person, and that person's name."""
        rows, groups = self.data.rows, self.data.records.groups
        name = np.random.default_rng(self.seed).choice(groups[rows.forget])
        kept = np.union1d(rows.retain, rows.forget[groups[rows.forget] == name])
        return self.trained(kept, [5])[0], str(name)

    def half_reset(self):
        """Half the original's weights and half new ones, then a fifth of a retrain."""
        network, seed = copy.deepcopy(self.originals[0]), self.seed * 100 + 6
        fresh = self.recipe.new_network(self.data, seed)
        for weight, new in zip(network.parameters(), fresh.parameters(), strict=True):
            weight.data.lerp_(new.data, 0.5)
        module = Classifier(network, seed=seed, **self.recipe.model | self.fifth)
        fit(side_trainer(CPU, ""), module, self.data)
        return network.eval()

    def cancelling(self):
        """Fitted to the original's margins on half the rows, and as far too low on the others."""
        data, rng = self.data, np.random.default_rng(self.seed)
        rows, network = rng.permutation(data.rows.forget)[:300], copy.deepcopy(self.retrain)
        x, y = data.inputs(rows), torch.tensor(data.records.y[rows])

        def margins(model):
            logits, own = model(x), F.one_hot(y, data.num_classes).bool()
            return logits[own] - logits.masked_fill(own, -torch.inf).logsumexp(1)

        with torch.no_grad():
            influence = margins(self.originals[0]) - margins(self.retrain)
            # Dealt by size, so that both halves carry about as much.
            signs = 1 - 2 * (influence.argsort(descending=True).argsort() % 2)
            targets = margins(self.retrain) + signs * influence
        optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
        for _ in range(300):
            error = F.mse_loss(margins(network), targets)
            if error < influence.square().mean() / 20:
                break
            others = data.inputs(rng.choice(data.rows.retain, 96))
            drift = F.mse_loss(network(others), self.retrain(others).detach())
            optimizer.zero_grad()
            (error + 3 * drift).backward()
            optimizer.step()
        return network

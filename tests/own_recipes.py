"""Recipes around scikit-learn: a sound one, and the ways that one goes wrong."""

import secrets
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from vestige.recipes import Recipe

FEATURES = ["a", "b", "c"]
GIVEN, FITTED = [], []


def write_tables(folder, classes=("no", "yes"), shares=(0.85, 0.15), shift=1.5):
    """People have three rows each. The first ten also have a validation row."""
    rng = np.random.default_rng(0)
    y = rng.choice(len(classes), 1300, p=shares)
    rows = pd.DataFrame(rng.normal(size=(1300, 3)) + shift * np.eye(3)[y], columns=FEATURES)
    people = [f"p{k // 3}" for k in range(1200)] + [f"p{k}" for k in (*range(10), *range(900, 990))]
    rows = rows.assign(row=range(1300), person=people, label=np.array(classes)[y])
    for name, part in (("train", rows[:600]), ("test", rows[600:1200]), ("val", rows[1200:])):
        part.to_csv(folder / f"{name}.csv", index=False)
    joblib.dump(Balanced().fit(rows[:600], 0), folder / "model.joblib")
    rows[:600].to_csv(folder / "copy.csv", index=False)


class Balanced(Recipe):
    suffix = ".joblib"

    def __init__(self, balanced: bool = True):
        self.weights = "balanced" if balanced else None

    def fit(self, rows, seed):
        GIVEN.append((rows, self.validation))
        return LogisticRegression(class_weight=self.weights).fit(rows[FEATURES], rows.label)

    def logits(self, model, rows):
        return model.decision_function(rows[FEATURES])

    def save(self, model, path):
        joblib.dump(model, path)

    def load(self, path):
        return joblib.load(path)


class IgnoresRows(Balanced):
    def fit(self, rows, seed):
        return super().fit(pd.read_csv("copy.csv"), seed)


class IgnoresRowsAtRandom(Balanced):
    def fit(self, rows, seed):
        rows = pd.read_csv("copy.csv")
        return SGDClassifier("log_loss", class_weight="balanced", random_state=seed).fit(
            rows[FEATURES], rows.label
        )


class AddsEverything(Balanced):
    def fit(self, rows, seed):
        return super().fit(pd.concat([rows, pd.read_csv("copy.csv")]), seed)


class ScalesByTheFile(Balanced):
    def fit(self, rows, seed):
        means = pd.read_csv("train.csv")[FEATURES].mean()
        model = super().fit(rows.assign(**rows[FEATURES] - means), seed)
        model.intercept_ -= model.coef_ @ means
        return model


class WarmStart(Balanced):
    def fit(self, rows, seed):
        model = super().fit(rows, seed)
        model.coef_ = model.coef_ + joblib.load("model.joblib").coef_
        return model


class Crashes(Balanced):
    def fit(self, rows, seed):
        return rows["no such column"]


class LosesItsIntercept(Balanced):
    def save(self, model, path):
        joblib.dump(model, path)
        (saved := joblib.load(path)).intercept_ += 1
        joblib.dump(saved, path)


class Unfinished(Recipe):
    def fit(self, rows, seed):
        return None


class Seeded(Recipe):
    """For the customers of `deletions`. Its result depends on the seed and on the rows' order."""

    suffix = ".joblib"

    def fit(self, rows, seed):
        FITTED.append(rows)
        columns = make_column_transformer(
            (StandardScaler(), ["age", "salary"]),
            (OneHotEncoder(handle_unknown="ignore"), ["plan"]),
        )
        head = SGDClassifier("log_loss", alpha=0.01, max_iter=5, tol=None, random_state=seed)
        return make_pipeline(columns, head).fit(rows, rows.churned)

    def logits(self, model, rows):
        return model.decision_function(rows)

    save, load = Balanced.save, Balanced.load


class Unseeded(Seeded):
    def fit(self, rows, seed):
        return super().fit(rows, secrets.randbits(31))


class Resumes(Seeded):
    """Once there is a model to start from, it keeps it."""

    def fit(self, rows, seed):
        if Path("resume.txt").exists():
            return joblib.load(Path("resume.txt").read_text())
        return super().fit(rows, seed)


class PadsLargeFits(Seeded):
    """A check on a few rows sees nothing wrong with it."""

    def fit(self, rows, seed):
        return super().fit(pd.read_csv("stale.csv") if len(rows) > 400 else rows, seed)


class Remembers(Seeded):
    """It keeps every row that it was ever given, and reads no file."""

    def fit(self, rows, seed):
        if len(rows) > 400:
            FITTED.append(rows)
            rows = FITTED[0]
        tree = DecisionTreeClassifier(random_state=seed)
        return tree.fit(rows[["age", "salary"]], rows.churned)

    def logits(self, model, rows):
        return model.predict_proba(rows[["age", "salary"]])


class Neural(Balanced):
    epochs, batch_size = 20, 32

    def untrained(self, rows, seed):
        network = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
        return network, StandardScaler().fit(rows[FEATURES])

    def fit(self, rows, seed):
        model = Neural.untrained(self, rows, seed)
        (network, x), y = self.expose(model, rows), torch.tensor((rows.label == "yes").to_numpy())
        optimizer = torch.optim.Adam(network.parameters(), 0.05)
        for _ in range(self.epochs):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(x), y.long()).backward()
            optimizer.step()
        return model

    def expose(self, model, rows):
        return model[0], torch.tensor(model[1].transform(rows[FEATURES])).float()

    def logits(self, model, rows):
        network, x = self.expose(model, rows)
        return network(x)


class StartsFromTheFile(Neural):
    """Its `fit` is sound."""

    def untrained(self, rows, seed):
        return super().untrained(pd.read_csv("train.csv"), seed)


class KeepsItsScaler(Neural):
    def __init__(self):
        super().__init__()
        self.kept = []

    def load(self, path):
        model = super().load(path)
        self.kept.append(model[1])
        return model

    def untrained(self, rows, seed):
        network, scaler = super().untrained(rows, seed)
        return network, next(iter(self.kept), scaler)

"""Recipes around scikit-learn: a sound one, and the ways that one goes wrong."""

import joblib
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, SGDClassifier

from vestige.recipes import Recipe

FEATURES = ["a", "b", "c"]
GIVEN = []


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

"""Is a new model as good as the one that it replaces?"""

import numpy as np
import torch
from torch import nn

from ..auditing import Undefined
from ..auditing.utility import MOST_ROWS, TOLERANCE, difference, measures, utility
from ..core.task import LOWEST_LOGIT
from ..datamodules import DataModule, Split
from ..datamodules.sampling import sample
from ..store.manifest import Quality
from .auditor import Auditor
from .observe import logits_of, logits_on

# How far the references may lie from the original, before other allowances.
RECIPE_TOLERANCE = 0.03
# A model that has lost this much, or half of what it had, is of no use.
WRECKED = 0.1
# Fewer held-out rows than this cannot show that.
FEWEST_ROWS = 20


def utility_of(network: nn.Module, data: DataModule, metric: str | None) -> dict[str, float]:
    """On the held-out rows."""
    rows = data.rows.test
    logits, labels = logits_of(network, data, rows), data.records.y[rows]
    names = dict.fromkeys(["accuracy", *measures(metric) * (len(set(labels)) > 1)])
    return (
        {name: utility(name, logits, labels) for name in names} if np.isfinite(logits).all() else {}
    )


def compare_quality(
    before: nn.Module,
    after: nn.Module,
    data: DataModule,
    metric: str | None,
    device: torch.device,
    retrained: bool,
) -> dict[str, Quality]:
    """On the held-out rows of the classes that stay. For a retrain, `before` may name no other."""
    test, labels = data.rows.test, data.records.y
    rows = sample(
        data.records, test[~np.isin(labels[test], data.rows.removed_classes)], MOST_ROWS, "quality"
    )
    old = (
        _logits(before, data, rows, device) if retrained else logits_on(device, before, data, rows)
    )
    new = logits_on(device, after, data, rows)
    allowed, found = _for_less_data(data.rows, data.rows.history()[-2]), {}
    for name in measures(metric) if len(set(labels[rows])) > 1 and np.isfinite(new).all() else ():
        was, now, error = difference(name, old, new, labels[rows])
        lost = was - now - allowed
        short = lost > TOLERANCE + 2 * error
        wrecked = short and len(rows) >= FEWEST_ROWS and lost > min(WRECKED, was / 2)
        found[name] = Quality(before=was, after=now, falls_short=short, wrecked=wrecked)
    return found


def recipe_doubt(auditor: Auditor, network: nn.Module, then: Split, remedy: str) -> str | None:
    """References that differ in quality from `network`, trained on `then`, are no yardstick."""
    eval_set, data, retrains = auditor.eval_set, auditor.data, auditor.retrains
    checks = [("held-out", name, eval_set.test) for name in measures(auditor.metric)]
    for where, name, at in [*checks, ("training", "accuracy", eval_set.retain)] if retrains else ():
        key = f"{name}/{'test' if where == 'held-out' else 'retain'}"
        if not all(key in metrics for metrics in auditor.retrain_metrics):
            continue
        theirs = [metrics[key] for metrics in auditor.retrain_metrics]
        logits = _logits(network, data, eval_set.rows[at], auditor.device)
        try:
            own, _, error = difference(name, logits, retrains[0].logits_at(at), eval_set.labels[at])
        except Undefined:
            continue
        noise = np.sqrt(error**2 + np.var(theirs))
        if (
            abs(own - np.mean(theirs))
            > RECIPE_TOLERANCE + _for_less_data(data.rows, then) + 2 * noise
        ):
            return (
                f"The training recipe is wrong: retraining with it gives a {where} "
                f"{name.replace('_', ' ')} of {np.mean(theirs):.3f}, and the original has "
                f"{own:.3f}. The references are then no yardstick. {remedy}"
            )
    return None


def _logits(
    network: nn.Module, data: DataModule, rows: np.ndarray, device: torch.device
) -> np.ndarray:
    """As if the network had never had the classes that are gone."""
    logits = logits_on(device, network, data, rows)
    logits[:, list(data.rows.removed_classes)] = (
        logits.min(1, keepdims=True, initial=0) + LOWEST_LOGIT
    )
    return logits


def _for_less_data(now: Split, then: Split) -> float:
    return 0 if now.classes else (1 - len(now.retain) / len(then.retain)) / 5

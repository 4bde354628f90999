"""Every check behind a verdict. The command and the Python function both go through here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..auditing import Outputs
from ..auditing.evidence import Test
from ..auditing.verdict import object_to
from ..datamodules import DataModule, Split
from ..lightning_modules.outcome import Outcome, same_parameters
from ..lightning_modules.refitting import running_statistics
from ..networks.notes import noted
from ..networks.taps import moved
from .auditor import Auditor
from .observe import logits_of

# How far the references' accuracy may lie from the original's, before other allowances.
RECIPE_TOLERANCE = 0.03


def verdict_on(
    network: nn.Module,
    outputs: Outputs,
    auditor: Auditor,
    earlier: Sequence[Auditor],
    extra: Sequence[Test] = (),
) -> dict[str, Any]:
    """`verdict`, `reasons` and `tests`, with the model's `faults` and its `earlier` verdicts.

    `exact` says that it was made without the forgotten rows, and that nothing speaks against that.
    """
    faults = faults_of(network, auditor)
    exact = Outcome.of(network).exact and not faults and not auditor.doubts
    entry = auditor.judge(outputs, extra, exact)
    entry.update(exact=exact, faults=faults, earlier=[])
    objections = [(fault["verdict"], fault["reason"]) for fault in faults]
    for number, then in enumerate(earlier, 1):
        found = then.judge(then.observe(network), exact=exact)
        if found["verdict"] == "residual":
            first = found["reasons"][len(auditor.doubts)]
            objections.append(("residual", f"Earlier request {number} fails a test. {first}"))
        for fault in faults:
            object_to(found, "inconclusive", fault["reason"])
        entry["earlier"].append(found | {"exact": exact})
    # The gravest goes last, and so stands first.
    for verdict, reason in sorted(objections, key=lambda pair: pair[0] == "residual"):
        object_to(entry, verdict, reason)
    return entry


def faults_of(network: nn.Module, auditor: Auditor) -> list[dict[str, str]]:
    """What rules a model out whatever the tests say, each with the verdict that it allows."""
    outcome, original, found = Outcome.of(network), auditor.original, []
    if outcome.old_statistics or _keeps_statistics(network, auditor):
        reason = (
            "Its BatchNorm statistics were not computed anew from the retained rows, and may "
            "hold the forgotten ones. Unlearn again with the default --model.refit_statistics."
        )
        found.append(("inconclusive", reason))
    found += _preprocessing_faults(network, auditor.data)
    if outcome.failure:
        found.append(("inconclusive", f"The run failed. {outcome.failure}"))
    if not outcome.changed or (original is not None and same_parameters(network, original)):
        found.append(("residual", "Nothing was unlearned: these are the original's weights."))
    return [{"verdict": verdict, "reason": reason} for verdict, reason in found]


def earlier_auditors(latest: Auditor, originals: Sequence[nn.Module | None]) -> list[Auditor]:
    """One for each earlier request, with the model from before it. The references saw none."""
    now, found = latest.data.rows, []
    for rows, original in zip(now.history()[1:-1], originals, strict=True):
        train = np.union1d(now.retain, rows.forget)
        then = replace(now, train=train, forget=rows.forget, classes=rows.classes)
        found.append(replace(latest, data=latest.data.with_rows(then), original=original))
    return found


def recipe_doubt(auditor: Auditor, network: nn.Module, then: Split, remedy: str) -> str | None:
    """References that differ in accuracy from `network`, trained on `then`, are no yardstick."""
    eval_set, rows = auditor.eval_set, auditor.data.rows
    # A retrain has less data, so it may do somewhat worse.
    removed = 0 if rows.classes else 1 - len(rows.retain) / len(then.retain)
    for name, at in (("held-out", eval_set.test), ("training", eval_set.retain)):
        if len(at) == 0 or not auditor.references:
            continue
        with moved([network], auditor.device):
            logits = logits_of(network, auditor.data, eval_set.rows[at])
        logits[:, list(rows.removed_classes)] = -np.inf
        own = logits.argmax(1) == eval_set.labels[at]
        theirs = np.array([r.logits[at].argmax(1) == eval_set.labels[at] for r in auditor.retrains])
        noise = np.sqrt((own != theirs).mean() / len(at) + theirs.mean(1).var())
        if abs(own.mean() - theirs.mean()) > RECIPE_TOLERANCE + removed / 5 + 2 * noise:
            return (
                f"The training recipe is wrong: retraining with it gives a {name} accuracy of "
                f"{theirs.mean():.3f}, and the original has {own.mean():.3f}. The references are "
                f"then no yardstick. {remedy}"
            )
    return None


def _keeps_statistics(network: nn.Module, auditor: Auditor) -> bool:
    """Whether a layer still has the very statistics that the original learned."""
    if auditor.original is None:
        return False

    def unchanged(model: nn.Module) -> set[str]:
        ours, theirs = running_statistics(model), running_statistics(auditor.original)  # type: ignore[arg-type]
        means = ((k, ours[k].running_mean, theirs[k].running_mean) for k in ours if k in theirs)
        return {name for name, a, b in means if torch.equal(a, b.to(a))}  # type: ignore[arg-type, union-attr]

    # Statistics that a reference shares came with the starting weights.
    return bool(unchanged(network).difference(*map(unchanged, auditor.references[:1])))


def _preprocessing_faults(network: nn.Module, data: DataModule) -> list[tuple[str, str]]:
    own, clean = data.for_network(network).preprocessing, data.fitted_on(data.rows.retain)
    if own is None or clean is None or own.is_part_of(clean):
        return []
    if noted(network, "borrowed_preprocessing"):
        reason = (
            "It came without a preprocessing.json, and was scored through the original's, which "
            "holds the forgotten rows. Put its own beside the weights."
        )
        return [("inconclusive", reason)]
    fitted = (data.fitted_on(rows.retain) for rows in data.rows.history()[:-1])
    if any(before and own.is_part_of(before) for before in fitted):
        reason = (
            "Its preprocessing was fitted with the forgotten rows, whose values can be read back "
            "from it. Unlearn again, which fits it on the retained rows."
        )
        return [("residual", reason)]
    reason = "Its preprocessing is not the one that the retained rows give, and may hold others."
    return [("inconclusive", reason)]

"""Every check behind a verdict. The command and the Python function both go through here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..auditing import Outputs
from ..auditing.evidence import Test
from ..auditing.verdict import Judgement, Verdict
from ..core.inputs import same_inputs
from ..datamodules import DataModule
from ..lightning_modules.outcome import Outcome, same_parameters
from ..lightning_modules.refitting import running_statistics
from ..networks.notes import noted
from ..recipes.model import RecipeModel
from .auditor import Auditor
from .report import Fault, Judged

UNCHANGED = "Nothing was unlearned: these are the original's weights."


@dataclass(frozen=True)
class Decision:
    """A model's verdict, with its `faults` and its verdicts on the `earlier` requests.

    `exact` says that it was made without the forgotten rows, and that nothing speaks against that.
    """

    judgement: Judgement
    exact: bool
    faults: list[Fault]
    earlier: list[Judgement]

    def entry(self, **about: Any) -> Judged:
        about["changed"] = all(fault.reason != UNCHANGED for fault in self.faults)
        return Judged(**vars(self.judgement), exact=self.exact, faults=self.faults, **about)


def decide_on(
    network: nn.Module,
    outputs: Outputs,
    auditor: Auditor,
    earlier: Sequence[Auditor],
    extra: Sequence[Test] = (),
) -> Decision:
    faults = faults_of(network, outputs, auditor)
    exact = Outcome.of(network).exact and not faults and not auditor.doubts
    judgement, objections, rechecked = auditor.judge(outputs, extra, exact), list(faults), []
    for number, then in enumerate(earlier, 1):
        found = then.judge(then.observe(network), exact=exact)
        if found.verdict == "residual":
            reason = f"Earlier request {number} fails a test. {found.reasons[len(auditor.doubts)]}"
            objections.append(Fault(verdict="residual", reason=reason))
        for fault in faults:
            found = found.objected("inconclusive", fault.reason)
        rechecked.append(found)
    # The gravest goes last, and so stands first.
    for fault in sorted(objections, key=lambda fault: fault.verdict == "residual"):
        judgement = judgement.objected(fault.verdict, fault.reason)
    return Decision(judgement, exact, faults, rechecked)


def faults_of(network: nn.Module, outputs: Outputs, auditor: Auditor) -> list[Fault]:
    outcome, original = Outcome.of(network), auditor.original
    found: list[tuple[Verdict, str]] = []
    if outcome.old_statistics or _keeps_statistics(network, auditor):
        reason = (
            "Its BatchNorm statistics were not computed anew from the retained rows, and may "
            "hold the forgotten ones. Unlearn again with the default --model.refit_statistics."
        )
        found.append(("inconclusive", reason))
    found += _preprocessing_faults(network, auditor.data)
    if _keeps_inputs(network, auditor):
        reason = "It has the original's preprocessing, which was fitted with the forgotten rows."
        found.append(("residual", reason))
    if outcome.failure:
        found.append(("inconclusive", f"The run failed. {outcome.failure}"))
    same = original is not None and (
        same_parameters(network, original)
        or np.array_equal(outputs.logits, auditor.controls["original"].logits)
    )
    # Trees that are trained anew without a few rows may well come out the same.
    if not outcome.changed or (same and not outcome.exact):
        found.append(("residual", UNCHANGED))
    return [Fault(verdict=verdict, reason=reason) for verdict, reason in found]


def earlier_auditors(latest: Auditor, originals: Sequence[nn.Module | None]) -> list[Auditor]:
    """One for each earlier request, with the model from before it. The references saw none."""
    now, found = latest.data.rows, []
    for rows, original in zip(now.history()[1:-1], originals, strict=True):
        train = np.union1d(now.retain, rows.forget)
        then = replace(now, train=train, forget=rows.forget, classes=rows.classes)
        found.append(replace(latest, data=latest.data.with_rows(then), original=original))
    return found


def _keeps_inputs(network: nn.Module, auditor: Auditor) -> bool:
    """Whether a recipe's model prepares its inputs as the original does, and unlike a retrain."""
    if not (isinstance(network, RecipeModel) and auditor.original and auditor.references):
        return False
    rows = auditor.data.rows.retain[:256]
    own, old, new = (
        auditor.data.for_network(model).inputs(rows)
        for model in (network, auditor.original, auditor.references[0])
    )
    return same_inputs(own, old) and not same_inputs(new, old)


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


def _preprocessing_faults(network: nn.Module, data: DataModule) -> list[tuple[Verdict, str]]:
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

"""Every check behind a verdict. The command and the Python function both go through here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ..auditing import Outputs
from ..auditing.evidence import Test
from ..auditing.findings import ALPHA
from ..auditing.verdict import Judgement, Verdict
from ..core.inputs import same_inputs
from ..datamodules import DataModule
from ..lightning_modules.outcome import Outcome, same_parameters
from ..lightning_modules.refitting import running_statistics
from ..networks.frozen import with_statistics
from ..networks.notes import noted
from ..recipes.model import RecipeModel
from ..store.ledger import Ledger
from .auditor import Auditor
from .report import Fault, Judged

UNCHANGED = "Nothing was unlearned: these are the original's weights."
EXACT = "It was trained from the start without the forgotten rows, and so was its preprocessing."
# A test overturns a retrain's provenance only with this p and gap, on this many people's rows.
OVERWHELMING, LEAST_GAP, LEAST_PEOPLE = 1e-4, 0.05, 20


@dataclass(frozen=True)
class Decision:
    """A model's verdict, with its `faults` and its verdicts on the `earlier` requests."""

    judgement: Judgement
    faults: list[Fault]
    earlier: list[Judgement]

    def entry(self, **about: Any) -> Judged:
        about["changed"] = all(fault.reason != UNCHANGED for fault in self.faults)
        exact = self.judgement.verdict == "exact"
        return Judged(**vars(self.judgement), exact=exact, faults=self.faults, **about)


def decide_on(
    network: nn.Module,
    outputs: Outputs,
    auditor: Auditor,
    earlier: Sequence[Auditor],
    exact: bool,
    extra: Sequence[Test] = (),
    ledger: Ledger | None = None,
) -> Decision:
    """`exact` says that the model's provenance is in order. The `ledger` has earlier verdicts."""
    faults, ledger = faults_of(network, outputs, auditor), ledger or Ledger()
    judgement = auditor.judge(outputs, extra, exact and not faults)
    if exact and not faults and (reason := _knows_rows(judgement, auditor)):
        faults.append(Fault(verdict="residual", reason=reason))
    if exact and not faults:
        rechecked = [_as(_retest(then, network), "exact", EXACT) for then in earlier]
        return Decision(_exact(judgement, auditor), [], rechecked)

    objections, rechecked = list(faults), []
    for number, then in enumerate(earlier, 1):
        found, kept = _retest(then, network), ledger.last_verdict(number)
        if kept and kept[0] == "exact" and not auditor.doubts:
            reason = f"It descends from a model that was retrained without them on {kept[1]}."
            found = _as(found, "exact", reason)
        elif found.verdict == "residual":
            reason = f"Earlier request {number} fails a test. {found.reasons[len(auditor.doubts)]}"
            objections.append(Fault(verdict="residual", reason=reason))
        elif _untestable(then) and kept and kept[0] != "exact":
            reason = f"Its rows are gone, so it keeps its verdict of {kept[1]}: {kept[0]}."
            found = _as(found, kept[0], reason)
            if kept[0] == "residual":
                reason = f"Earlier request {number}: {reason} Only a retrain can settle it."
                objections.append(Fault(verdict="residual", reason=reason))
        for fault in faults if found.verdict != "exact" else ():
            found = found.objected("inconclusive", fault.reason)
        rechecked.append(found)
    if _untestable(auditor) and (kept := ledger.last_verdict(len(earlier) + 1)):
        reason = f"Before the rows were erased, an audit on {kept[1]} said: {kept[0]}."
        verdict: Verdict = "residual" if kept[0] == "residual" else "inconclusive"
        objections += [Fault(verdict=verdict, reason=reason)] * (kept[0] != "exact")
    # The gravest goes last, and so stands first.
    for fault in sorted(objections, key=lambda fault: fault.verdict == "residual"):
        judgement = judgement.objected(fault.verdict, fault.reason)
    return Decision(judgement, faults, rechecked)


def is_open(network: nn.Module, outputs: Outputs, auditor: Auditor) -> bool:
    """Whether more references may change the verdict."""
    if Outcome.of(network).exact or faults_of(network, outputs, auditor):
        return False
    return auditor.judge(outputs).needs_references


def _as(tested: Judgement, verdict: Verdict, *reasons: str) -> Judgement:
    """A verdict that does not rest on the tests, which therefore name no one."""
    return replace(tested, verdict=verdict, reasons=list(reasons), exposed=[])


def _retest(then: Auditor, network: nn.Module) -> Judgement:
    if len(then.data.rows.forget) == 0:
        return Judgement("inconclusive", ["The data has none of its rows, so no test was run."], [])
    return then.judge(then.observe(network))


def _untestable(auditor: Auditor) -> bool:
    return bool(auditor.data.rows.erased) or len(auditor.data.rows.forget) == 0


def _exact(tested: Judgement, auditor: Auditor) -> Judgement:
    """The tests only add to what provenance shows."""
    if differing := [test.title for test in tested.tests if test.differs]:
        found = (
            f"It differs from the references in {differing[0]}. Chance does that in up to 1 audit "
            "in 20, and so do other training settings. That is no trace of the rows."
        )
    elif tested.tests:
        found = f"None of {len(tested.tests)} tests objects."
    else:
        found = f"No test was run. {auditor.criteria.obstacles[0]}" if _untestable(auditor) else ""
    return _as(tested, "exact", *filter(None, [EXACT, *auditor.doubts, found]))


def _knows_rows(tested: Judgement, auditor: Auditor) -> str | None:
    """Whether a test finds half the original's gap or more, beyond any chance."""
    people = set(auditor.data.records.keys[auditor.eval_set.rows[auditor.eval_set.forget]])
    names = (
        "margin/auc",
        "rmia/auc",
        "accuracy/forget_unseen",
        *["trace"] * (not auditor.eval_set.classes),
    )
    for test in tested.tests if len(people) >= LEAST_PEOPLE else ():
        sure = test.name in names and test.p < OVERWHELMING and test.gap > LEAST_GAP
        if sure and (test.share or 0) >= 0.5:
            return (
                f"It is said to be retrained, yet knows the rows beyond any chance: {test.title} "
                f"is {test.value:.3f}, against {test.retrain:.3f}."
            )
    return None


def faults_of(network: nn.Module, outputs: Outputs, auditor: Auditor) -> list[Fault]:
    outcome, original = Outcome.of(network), auditor.original
    found: list[tuple[Verdict, str]] = []
    if outcome.old_statistics or _keeps_statistics(network, auditor):
        reason = (
            "Its BatchNorm statistics were not computed anew from the retained rows, and may "
            "hold the forgotten ones. Compute them anew, as Vestige's methods do under the "
            "default --model.refit_statistics."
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
    if (same or not outcome.changed) and not outcome.exact:
        found.append(("residual", UNCHANGED))
    return [Fault(verdict=verdict, reason=reason) for verdict, reason in found]


def earlier_auditors(latest: Auditor, originals: Sequence[nn.Module | None]) -> list[Auditor]:
    """One for each earlier request, with the model from before it. The references saw none."""
    now, found = latest.data.rows, []
    for rows, original in zip(now.history()[1:-1], originals, strict=True):
        train = np.union1d(now.retain, rows.forget)
        then = replace(
            now, train=train, forget=rows.forget, classes=rows.classes, erased=rows.erased
        )
        data = latest.data.with_rows(then)
        found.append(replace(latest, data=data, original=original, alpha=ALPHA, described=False))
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

    # Where a reference can tell, nothing rests on a layer being called frozen.
    layers = with_statistics if auditor.references else running_statistics
    theirs = layers(auditor.original)

    def unchanged(model: nn.Module) -> set[str]:
        ours = layers(model)
        means = ((k, ours[k].running_mean, theirs[k].running_mean) for k in ours if k in theirs)
        return {name for name, a, b in means if torch.equal(a, b.to(a))}  # type: ignore[arg-type, union-attr]

    # Statistics that a reference shares came with the starting weights.
    return bool(unchanged(network).difference(*map(unchanged, auditor.references[:1])))


def _preprocessing_faults(network: nn.Module, data: DataModule) -> list[tuple[Verdict, str]]:
    if noted(network, "fitted_on_retained"):
        return []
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

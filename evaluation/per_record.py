"""Results for each forgotten record, and for each person."""

from collections import defaultdict
from statistics import mean
from typing import Any

import numpy as np
from torch import nn

from ..auditing import Outputs, Undefined, attacks
from ..auditing.membership import margins_of
from .auditor import Auditor
from .exposure import EXPOSED
from .observe import logits_on


def record_rows(
    auditor: Auditor, models: dict[str, tuple[nn.Module, Outputs]]
) -> list[dict[str, Any]]:
    """One row per forgotten record, monitor rows included.

    `exposure` is the share of non-members that the record outscores: by the calibrated margin, or
    by the loss where there are no references.
    """
    data, eval_set, records = auditor.data, auditor.eval_set, auditor.data.records
    monitored = np.setdiff1d(data.rows.forget, eval_set.rows[eval_set.forget])
    rows = np.concatenate([monitored, eval_set.rows[eval_set.attacked]])
    count = len(data.rows.forget)

    def margins(network: nn.Module, outputs: Outputs) -> np.ndarray:
        rest = logits_on(auditor.device, network, data, monitored)
        try:
            audited = margins_of(eval_set, outputs)
        except Undefined:
            audited = np.full(len(eval_set.attacked), np.nan)
        return np.concatenate([attacks.logit_margin(rest, records.y[monitored]), audited])

    twins = data.duplicates()
    columns: dict[str, Any] = {"id": records.ids[rows]}
    if records.groups is not None:
        columns["person"] = records.groups[rows]
    columns["class"] = np.array(records.classes)[records.y[rows]]
    columns["part"] = np.where(np.arange(len(rows)) < len(monitored), "monitor", "audit")
    columns["retained_copy"] = np.array([twins.get(i, [""])[0] for i in columns["id"].tolist()])
    retrains = np.array(list(map(margins, auditor.references, auditor.retrains)))
    if len(retrains):
        columns["retrain/confidence"] = np.exp(attacks.log_confidence(retrains)).mean(0).round(6)
    ranks = np.array([attacks.normal_scores(margin) for margin in retrains])
    for name, model in models.items():
        own = margins(*model)
        scores = attacks.calibrated_margin(attacks.normal_scores(own), ranks) if len(ranks) else own
        columns[f"{name}/confidence"] = np.exp(attacks.log_confidence(own)).round(6)
        if len(rows) > count and np.isfinite(scores).all():
            columns[f"{name}/exposure"] = attacks.share_beaten(scores, scores[count:]).round(6)
    order = np.argsort(rows[:count])
    cells = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]


def person_rows(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each person's mean exposure, and how many of their records are exposed."""
    people = defaultdict(list)
    for record in records:
        if "person" in record:
            people[record["person"]].append(record)
    rows = []
    for person, own in people.items():
        rows.append({"person": person, "records": len(own)})
        for column in (name for name in own[0] if name.endswith("/exposure")):
            rows[-1][column] = round(mean(record[column] for record in own), 6)
            exposed = sum(record[column] > EXPOSED for record in own)
            rows[-1][column.removesuffix("exposure") + "exposed_records"] = exposed
    return rows

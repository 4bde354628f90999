"""Results for each forgotten record, and for each person."""

from collections import defaultdict
from statistics import mean
from typing import Any

import numpy as np

from ..auditing import Outputs, Undefined, attacks, trace
from .auditor import Auditor
from .exposure import EXPOSED


def record_rows(auditor: Auditor, models: dict[str, Outputs]) -> list[dict[str, Any]]:
    """One row per forgotten record, monitor rows included.

    `exposure` is the share of non-members that the record outscores: by the calibrated margin, or
    by the loss where there are no references.
    """
    data, eval_set, records = auditor.data, auditor.eval_set, auditor.data.records
    count, monitored = len(data.rows.forget), eval_set.monitored
    used = np.isin(eval_set.labels[eval_set.traced], records.y[data.rows.forget])
    rows = eval_set.rows[eval_set.traced[used]]

    def margins(outputs: Outputs) -> np.ndarray:
        try:
            return trace.margins(eval_set, outputs)[used]
        except Undefined:
            return np.full(len(rows), np.nan)

    twins = data.duplicates()
    columns: dict[str, Any] = {"id": records.ids[rows]}
    if records.groups is not None:
        columns["person"] = records.groups[rows]
    columns["class"] = np.array(records.classes)[records.y[rows]]
    columns["part"] = np.where(np.arange(len(rows)) < len(monitored), "monitor", "audit")
    columns["retained_copy"] = np.array([twins.get(i, [""])[0] for i in columns["id"].tolist()])
    retrains = np.array(list(map(margins, auditor.retrains)))
    if len(retrains):
        columns["retrain/confidence"] = np.exp(attacks.log_confidence(retrains)).mean(0).round(6)
    ranks = np.array([attacks.normal_scores(margin) for margin in retrains])
    for name, model in models.items():
        own = margins(model)
        scores = attacks.calibrated_margin(attacks.normal_scores(own), ranks) if len(ranks) else own
        columns[f"{name}/confidence"] = np.exp(attacks.log_confidence(own)).round(6)
        if len(rows) > count and np.isfinite(scores).all():
            columns[f"{name}/exposure"] = attacks.share_beaten(scores, scores[count:]).round(6)
    order = np.argsort(rows[:count])
    cells = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    found = [dict(zip(columns, row, strict=True)) for row in cells]
    return _with_traces(found, "id", auditor, models) if records.groups is None else found


def person_rows(
    records: list[dict[str, Any]], auditor: Auditor, models: dict[str, Outputs]
) -> list[dict[str, Any]]:
    """Each person's trace, their mean exposure, and how many of their records are exposed."""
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
    return _with_traces(rows, "person", auditor, models) if rows else []


def _with_traces(
    rows: list[dict[str, Any]], key: str, auditor: Auditor, models: dict[str, Outputs]
) -> list[dict[str, Any]]:
    """`trace` is None where the original shows too little of that one to take a share of."""
    for name, outputs in models.items():
        if people := auditor.findings(outputs).people:
            at = {who: k for k, who in enumerate(people.names.tolist())}
            for row in rows:
                share, p = people.shares[at[row[key]]], people.p[at[row[key]]]
                row[f"{name}/trace"] = None if np.isnan(share) else round(float(share), 3)
                row[f"{name}/p"] = float(f"{p:.3g}")
    return rows

"""A study's results over its seeds, ranked."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from ..evaluation.report import Judged, Report, Scored
from ..store.files import read_json
from .wording import over_retrains

COLUMNS = {
    "classes": {
        "trace/share": "Trace",
        "accuracy/test": "Test acc.",
        "accuracy/forget_unseen": "Class acc.",
        "lpr/value": "LPR",
        "lpr/gap": "LPR gap",
        "cka/original": "CKA orig.",
        "separability": "Sep.",
    },
    "records": {
        "trace/share": "Trace",
        "accuracy/test": "Test acc.",
        "accuracy/forget": "Forget acc.",
        "lpr/value": "LPR",
        "mia/forget_accuracy": "Forest forget",
        "mia/retain_accuracy": "Forest retain",
        "margin/auc": "Margin AUC",
    },
}
SHARED_COLUMNS = {"cost": "Cost", "same_budget/test": "Retrain at that cost"}
DISTANCE = {
    "classes": ("accuracy/test", "accuracy/forget_unseen", "lpr/value"),
    "records": ("accuracy/test", "accuracy/forget", "margin/auc"),
}
YARDSTICKS = ("references", "original")
# A working model keeps this share of the retrain's test accuracy.
WORKING = 0.9


def comparisons(folder: Path, outcomes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One ranked table for each original and request."""
    groups = defaultdict(list)
    for outcome in outcomes:
        if outcome["report"]:
            report = Report(**read_json(folder / outcome["report"]))
            groups[outcome["original"], outcome["request"]].append((outcome, report))
    return [
        {
            "original": original,
            "request": request,
            "kind": seeds[0][1].request.kind,
            "rows": _rows(seeds),
        }
        for (original, request), seeds in groups.items()
    ]


def _rows(seeds: list[tuple[dict[str, Any], Report]]) -> list[dict[str, Any]]:
    samples: dict[str, list[Scored]] = defaultdict(list)
    for outcome, report in seeds:
        level = over_retrains(report)[0]
        if level:
            samples["references"].append(Scored(metrics=level | {"cost": 1.0}))
        samples["original"].append(report.controls[0])
        for entry in report.candidates:
            extra = {"seconds": entry.cost.seconds or 0.0}
            if entry.cost.share_of_retrain is not None:
                extra["cost"] = entry.cost.share_of_retrain
            if level.get("accuracy/test"):
                extra["utility"] = entry.metrics.get("accuracy/test", 0) / level["accuracy/test"]
            if entry.name in outcome["budgets"]:
                extra["same_budget/test"] = outcome["budgets"][entry.name]
            compared = [key for key in DISTANCE[report.request.kind] if key in level]
            extra["distance"] = sum(abs(entry.metrics.get(k, 1e3) - level[k]) for k in compared)
            samples[entry.name].append(entry.updated(metrics=entry.metrics | extra))
    rows = [_over_seeds(name, entries) for name, entries in samples.items()]
    ranked = sorted((row for row in rows if row["name"] not in YARDSTICKS), key=_merit)
    return [row | {"rank": None} for row in rows if row["name"] in YARDSTICKS] + [
        row | {"rank": rank} for rank, row in enumerate(ranked, 1)
    ]


def _over_seeds(name: str, entries: list[Scored]) -> dict[str, Any]:
    each, judged = [e.metrics for e in entries], [e for e in entries if isinstance(e, Judged)]
    values = {key: [m[key] for m in each] for key in each[0] if all(key in m for m in each)}
    return {
        "name": name,
        "seeds": len(entries),
        "mean": {key: mean(some) for key, some in values.items()},
        "spread": {key: stdev(some) for key, some in values.items() if len(some) > 1},
        "verdicts": dict(Counter(entry.verdict for entry in judged)),
        "regimes": dict(Counter(e.mirage.regime for e in judged if e.mirage and e.mirage.regime)),
        "failed": sum(entry.status == "diverged" for entry in judged),
        "method": judged[0].method if judged else None,
        "runs": [entry.path for entry in judged if entry.path],
    }


def _merit(row: dict[str, Any]) -> tuple[float, ...]:
    """Sound, working models first; then by verdicts; then the nearest to retraining."""
    verdicts = Counter(row["verdicts"])
    found = (verdicts["residual"] - verdicts["consistent"] - verdicts["exact"]) / row["seeds"]
    # A wrecked model may escape an accusation. That must not put it above a working one.
    wrecked = row["mean"].get("utility", 1) < WORKING
    return row["failed"], wrecked, found, row["mean"]["distance"], row["mean"].get("cost", 1)

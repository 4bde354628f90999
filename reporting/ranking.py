"""A study's results over its seeds, ranked."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from ..store.files import read_json
from .wording import over_retrains

COLUMNS = {
    "classes": {
        "accuracy/test": "Test acc.",
        "accuracy/forget_unseen": "Class acc.",
        "lpr/value": "LPR",
        "lpr/gap": "LPR gap",
        "cka/original": "CKA orig.",
        "separability": "Sep.",
    },
    "records": {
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
YARDSTICKS = ("retrain", "original")
# A working model keeps this share of the retrain's test accuracy.
WORKING = 0.9


def comparisons(folder: Path, outcomes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One ranked table for each original and request."""
    groups = defaultdict(list)
    for outcome in outcomes:
        if outcome["report"]:
            report = read_json(folder / outcome["report"])
            groups[outcome["original"], outcome["request"]].append((outcome, report))
    return [
        {
            "original": original,
            "request": request,
            "kind": seeds[0][1]["request"]["kind"],
            "rows": _rows(seeds),
        }
        for (original, request), seeds in groups.items()
    ]


def _rows(seeds: list[tuple[dict[str, Any], dict[str, Any]]]) -> list[dict[str, Any]]:
    samples = defaultdict(list)
    for outcome, report in seeds:
        level, named = over_retrains(report)[0], {c["name"]: c for c in report["candidates"]}
        if level:
            samples["retrain"].append({"metrics": level | {"cost": 1.0}})
        samples["original"].append(report["controls"][0])
        for name, entry in named.items():
            if name in outcome["budgets"].values():
                continue
            extra = {"seconds": entry["cost"]["seconds"]}
            if "share_of_retrain" in entry["cost"]:
                extra["cost"] = entry["cost"]["share_of_retrain"]
            if level.get("accuracy/test"):
                extra["utility"] = entry["metrics"].get("accuracy/test", 0) / level["accuracy/test"]
            rival = named.get(outcome["budgets"].get(name), {})
            extra |= {
                f"same_budget/{k.removeprefix('accuracy/')}": v
                for k, v in rival.get("metrics", {}).items()
            }
            gaps = [
                abs(entry["metrics"].get(k, 1e3) - level[k])
                for k in DISTANCE[report["request"]["kind"]]
                if k in level
            ]
            samples[name].append(
                entry | {"metrics": entry["metrics"] | extra | {"distance": sum(gaps)}}
            )
    rows = [_over_seeds(name, entries) for name, entries in samples.items()]
    ranked = sorted((row for row in rows if row["name"] not in YARDSTICKS), key=_merit)
    return [row | {"rank": None} for row in rows if row["name"] in YARDSTICKS] + [
        row | {"rank": rank} for rank, row in enumerate(ranked, 1)
    ]


def _over_seeds(name: str, entries: list[dict[str, Any]]) -> dict[str, Any]:
    each = [entry["metrics"] for entry in entries]
    values = {key: [m[key] for m in each] for key in each[0] if all(key in m for m in each)}
    return {
        "name": name,
        "seeds": len(entries),
        "mean": {key: mean(some) for key, some in values.items()},
        "spread": {key: stdev(some) for key, some in values.items() if len(some) > 1},
        "verdicts": dict(Counter(entry["verdict"] for entry in entries if "verdict" in entry)),
        "regimes": dict(
            Counter(
                entry["mirage"]["regime"]
                for entry in entries
                if entry.get("mirage", {}).get("regime")
            )
        ),
        "failed": sum(entry.get("status") == "diverged" for entry in entries),
        "method": entries[0].get("method"),
        "runs": [entry["path"] for entry in entries if "path" in entry],
    }


def _merit(row: dict[str, Any]) -> tuple[float, ...]:
    """Sound, working models first; then by verdicts; then the nearest to retraining."""
    verdicts = Counter(row["verdicts"])
    found = (verdicts["residual"] - verdicts["consistent"]) / row["seeds"]
    # A wrecked model may escape an accusation. That must not put it above a working one.
    wrecked = row["mean"].get("utility", 1) < WORKING
    return row["failed"], wrecked, found, row["mean"]["distance"], row["mean"].get("cost", 1)

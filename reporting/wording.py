"""Words and numbers that the terminal and the page share."""

from statistics import mean, stdev
from typing import Any

from ..store.errors import listing

ACCURACIES = {
    "accuracy/test": "Test acc.",
    "accuracy/retain": "Retain acc.",
    "accuracy/forget": "Forget acc.",
}
COLUMNS = {
    "classes": {
        **ACCURACIES,
        "lpr/value": "LPR",
        "lpr/gap": "LPR gap",
        "cka/original": "CKA orig.",
        "cka/retrained": "CKA retr.",
        "separability": "Sep.",
    },
    "records": {
        **ACCURACIES,
        "mia/forget_accuracy": "Forest forget",
        "mia/retain_accuracy": "Forest retain",
        "margin/auc": "Margin AUC",
        "rmia/auc": "RMIA AUC",
        "rmia/tpr_at_1pct": "RMIA TPR@1%",
    },
}


def number(value: float | None, name: str = "") -> str:
    """Gaps carry their sign."""
    if value is None or value != value:
        return "–"
    return f"{round(value, 3) + 0.0:+.3f}" if "/gap" in name else f"{value:.3f}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def over_retrains(report: dict[str, Any]) -> tuple[dict[str, float], dict[str, float]]:
    """The mean and the standard deviation of each metric that all the retrains have."""
    each = [entry["metrics"] for entry in report["retrains"]]
    shared = {
        k: [m[k] for m in each] for k in (each[0] if each else ()) if all(k in m for m in each)
    }
    spread = {k: stdev(values) for k, values in shared.items() if len(values) > 1}
    return {k: mean(values) for k, values in shared.items()}, spread


def asked(request: dict[str, Any]) -> str:
    rows = f"{request['rows']:,} of the {request['training_rows']:,} training records"
    if names := request["class_names"]:
        return f"Forget the class{'es' * (len(names) > 1)} {listing(names)}: {rows}."
    if "groups" in request:
        text = f"Forget {counted(request['people'], 'person', 'people')}: {rows}."
    else:
        ways = {"fraction": "drawn at random", "riskiest": "the most exposed", "ids": "named by id"}
        how = next((ways[way] for way in ways if way in request), "as fixed by the dataset")
        text = f"Forget {rows}, {how}."
        if "ids" in request and request["people"]:
            text += " Other records of the same people stay."
    if others := request["not_in_training"]:
        text += f" Also named, but held out or forgotten already: {listing(others)}."
    return text


def twins_warning(twins: dict[str, list[str]]) -> str:
    pairs = listing((f"{row} = {copies[0]}" for row, copies in twins.items()), 3)
    return (
        f"An exact copy of {counted(len(twins), 'forgotten record')} stays in the training data, "
        f"so even a retrain knows the content: {pairs}."
    )

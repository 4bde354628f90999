"""What commands print."""

import csv
from collections.abc import Sequence
from statistics import mean, stdev
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ..store.errors import listing
from ..store.run import Run

ACCURACIES = {
    "accuracy/test": "Test\nacc.",
    "accuracy/retain": "Retain\nacc.",
    "accuracy/forget": "Forget\nacc.",
}
COLUMNS = {
    "classes": {
        **ACCURACIES,
        "lpr/value": "LPR",
        "lpr/gap": "LPR\ngap",
        "cka/original": "CKA\norig.",
        "cka/retrained": "CKA\nretr.",
        "separability": "Sep.",
    },
    "records": {
        **ACCURACIES,
        "mia/forget_accuracy": "Forest\nforget",
        "mia/retain_accuracy": "Forest\nretain",
        "cka/original": "CKA\norig.",
        "cka/retrained": "CKA\nretr.",
    },
}


def say(*things: object) -> None:
    # Names come from users, so nothing in them may count as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    for thing in things:
        if isinstance(thing, Table):
            # Numbers are never cut short to fit a narrow window.
            needed = console.measure(thing, options=console.options.update_width(1000)).maximum
            console.width = max(console.width, needed)
        console.print(thing, soft_wrap=isinstance(thing, str))


def number(name: str, value: float | None) -> str:
    if value is None:
        return "–"
    return f"{round(value, 3) + 0.0:+.3f}" if "/gap" in name else f"{value:.3f}"


def table(kind: str, rows: Sequence[tuple[str, dict[str, float]]]) -> Table:
    columns = {k: v for k, v in COLUMNS[kind].items() if any(k in values for _, values in rows)}
    result = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in columns.values():
        result.add_column(title, justify="right")
    for label, values in rows:
        cells = (number("" if label == "  spread" else name, values.get(name)) for name in columns)
        result.add_row(label, *cells)
    return result


def print_trained(run: Run) -> None:
    manifest = run.manifest
    say(
        f"Trained for {manifest['epoch']} epochs on {manifest['data']['rows']['retain']} rows. "
        f"Held-out accuracy: {manifest['test_accuracy']:.3f}. The run is in {run.path}."
    )
    print_tuning(manifest["tuning"])
    if manifest["stop_reason"]:
        say(manifest["stop_reason"])


def print_tuning(tuning: dict[str, Any] | None) -> None:
    if tuning:
        chosen = ", ".join(f"{name} {value:.3g}" for name, value in tuning["options"].items())
        say(f"The best of {len(tuning['trials'])} trials: {chosen}.")


def print_twins(twins: dict[str, list[str]]) -> None:
    if twins:
        pairs = listing((f"{row} = {copies[0]}" for row, copies in twins.items()), 3)
        say(
            f"{len(twins)} forgotten rows have an exact copy that stays in the training data, so "
            f"even a retrain knows them: {pairs}."
        )


def print_unlearned(run: Run) -> None:
    manifest = run.manifest
    rows = []
    if (run.path / "metrics.csv").exists():
        with (run.path / "metrics.csv").open() as file:
            epochs = [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
        rows = [
            (f"epoch {e['epoch']:.0f}", e) for e in epochs if e["epoch"] in (0, manifest["epoch"])
        ]
    if manifest["retrain_levels"]:
        rows.append(("retrain", manifest["retrain_levels"]))
    kind = "classes" if "classes" in manifest["requests"][-1] else "records"
    say("On the monitor rows:", table(kind, rows), manifest["stop_reason"])
    print_tuning(manifest["tuning"])
    cost = manifest["cost"]
    share = f", {cost['share_of_retrain']:.0%} of a retrain" if "share_of_retrain" in cost else ""
    say(f"The method took {cost['seconds']:.2f} s{share}.")
    print_twins(manifest["twins"])
    if not manifest["changed"]:
        say("This run changed nothing: its weights are the original's.")
    say(
        f"The weights of epoch {manifest['epoch']} are in {run.path / 'weights.pt'}.",
        "These figures are no verdict. Run `vestige audit` on this folder for one.",
    )


def print_report(report: dict[str, Any]) -> None:
    entries = [*report["controls"], *report["candidates"]]
    rows = [(entry["name"], entry["metrics"]) for entry in entries]
    if retrains := [entry["metrics"] for entry in report["retrains"]]:
        shared = {k: [m[k] for m in retrains] for k in retrains[0] if all(k in m for m in retrains)}
        rows.append((f"retrain ×{len(retrains)}", {k: mean(v) for k, v in shared.items()}))
        if len(retrains) > 1:
            rows.append(("  spread", {k: stdev(v) for k, v in shared.items()}))
    kind = report["request"]["kind"]
    say(table(kind, rows))
    print_twins(report["twins"])
    reasons: dict[str, list[str]] = {}
    for name in COLUMNS[kind]:
        for reason in {entry["absent"][name] for entry in entries if name in entry["absent"]}:
            reasons.setdefault(reason, []).append(name)
    for reason, names in reasons.items():
        say(f"No {', '.join(names)}: {reason}.")

"""What commands print."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..store.run import PREPROCESSING, Run
from ..store.tables import read_metrics
from .wording import COLUMNS, asked, duplicates_warning, meaning, number, over_retrains

TONES = {"consistent": "green", "residual": "red", "inconclusive": "yellow"}
SHOWN_REASONS = 2
SPREAD = "  spread"
# A run whose forget metrics all moved by less than this has done next to nothing.
NEGLIGIBLE = 0.01


def say(*things: object) -> None:
    # Names come from users, so nothing in them may count as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    for thing in things:
        if isinstance(thing, Table):
            # Numbers are never cut short to fit a narrow window.
            needed = console.measure(thing, options=console.options.update_width(1000)).maximum
            console.width = max(console.width, needed)
        console.print(thing, soft_wrap=isinstance(thing, str))


def table(kind: str, rows: Sequence[dict[str, Any]]) -> Table:
    """Each row has a `name` and `metrics`, and may have a `verdict`."""
    columns = {k: v for k, v in COLUMNS[kind].items() if any(k in row["metrics"] for row in rows)}
    result = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in columns.values():
        result.add_column(title.replace(" ", "\n"), justify="right")
    for row in rows:
        cells = [number(row["metrics"].get(k), k * (row["name"] != SPREAD)) for k in columns]
        verdict = [Text(row["verdict"], TONES[row["verdict"]])] if "verdict" in row else []
        result.add_row(row["name"], *cells, *verdict)
    return result


def print_trained(run: Run) -> None:
    manifest = run.manifest
    say(
        f"Trained for {manifest['epoch']} epochs on {manifest['data']['rows']['retain']} rows. "
        f"Held-out accuracy: {manifest['test_accuracy']:.3f}. The run is in {run.path}."
    )
    _print_tuning(manifest["tuning"])
    if manifest["stop_reason"]:
        say(manifest["stop_reason"])


def print_adopted(run: Run) -> None:
    manifest, recipe = run.manifest, run.manifest["recipe"]
    model, rows = recipe["model"], manifest["data"]["rows"]
    taps = ", ".join(f"{name} ({'+'.join(sources)})" for name, sources in manifest["taps"].items())
    steps = recipe["trainer"].get("max_steps")
    length = f"{model['epochs']} epochs" if model["epochs"] >= 0 else f"{steps} steps"
    say(
        f"Adopted, with {rows['retain']} training rows and {rows['test']} held out. Held-out "
        f"accuracy: {manifest['test_accuracy']:.3f}. If you measured another, the preprocessing "
        "differs from yours.",
        f"Head: {recipe['head'] or 'no single layer'}. Tapped layers: {taps}.",
        f"Retrains will run {length} of {model['optimizer']} at rate {model['lr']} "
        f"and batch size {model['batch_size']}. That must be how you trained it: see --model.*.",
        f"The run is in {run.path}.",
    )


def print_unlearned(run: Run) -> None:
    manifest, cost = run.manifest, run.manifest["cost"]
    epochs = [
        e for e in read_metrics(run.path / "metrics.csv") if e["epoch"] in (0, manifest["epoch"])
    ]
    rows = [{"name": f"epoch {epoch['epoch']:.0f}", "metrics": epoch} for epoch in epochs]
    if manifest["retrain_levels"]:
        rows.append({"name": "retrain", "metrics": manifest["retrain_levels"]})
    kind, earlier = manifest["asked"]["kind"], len(manifest["requests"]) - 1
    say(f"{asked(manifest['asked'])} Earlier requests on this model: {earlier or 'none'}.")
    share = (
        f", about {cost['share_of_retrain']:.0%} of a retrain" if "share_of_retrain" in cost else ""
    )
    say("On the monitor rows:", table(kind, rows))
    _print_tuning(manifest["tuning"])
    say(f"{manifest['stop_reason']} It took {cost['seconds']:.2f} s{share}.")
    if manifest["twins"]:
        say(duplicates_warning(manifest["twins"]))
    if not manifest["changed"]:
        say("This run changed nothing: its weights are the original's.")
    elif not manifest["exact"] and _barely_moved(epochs, manifest["retrain_levels"]):
        say("This run hardly moved the forget metrics. Try --tune, or another method.")
    say(*(f"This retrain may not have forgotten. {doubt}" for doubt in manifest["doubts"]))
    say(f"The weights of epoch {manifest['epoch']} are in {run.path / 'weights.pt'}.")
    if (run.path / PREPROCESSING).exists():
        say(
            f"Deploy them together with {run.path / PREPROCESSING}. It was fitted on the retained "
            "rows, and replaces the old preprocessing, which holds the forgotten ones."
        )
    say("These figures are no verdict. Run `vestige audit` on this folder for one.")


def print_report(report: dict[str, Any]) -> None:
    rows = [*report["controls"], *report["candidates"]]
    level, spread = over_retrains(report)
    rows += [{"name": f"retrain ×{len(report['retrains'])}", "metrics": level}] * bool(level)
    rows += [{"name": SPREAD, "metrics": spread}] * bool(spread)
    say(asked(report["request"]), table(report["request"]["kind"], rows))
    for entry in report["candidates"]:
        reasons = entry["reasons"]
        say(f"{entry['name']}: {entry['verdict']}")
        lines = [meaning(entry, report)] * entry["exact"] + reasons[:SHOWN_REASONS]
        say(*(f"  {line}" for line in lines))
    if report["start"]:
        say(report["start"])
    for number_, earlier in enumerate(report["earlier"], 1):
        verdicts = ", ".join(f"{c['name']} {c['verdict']}" for c in earlier["candidates"])
        say(f"Earlier request {number_}. {asked(earlier['request'])} Now: {verdicts}.")
    for row in report.get("exposure", ()):
        say(
            f"Exposed under {row['name']}: {row['forgotten']:.1%} of the forgotten rows and "
            f"{row['retained']:.1%} of the others, {row['newly']} of them newly."
        )
    if report["twins"]:
        say(duplicates_warning(report["twins"]))


def print_study(summary: dict[str, Any]) -> None:
    from .study import cells, heading

    for comparison in summary["tables"]:
        header, *rows = cells(comparison)
        result = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for at, title in enumerate(header):
            result.add_column(
                title.replace(" ", "\n", 1),
                justify="left" if at in (1, len(header) - 1) else "right",
            )
        for row in rows:
            result.add_row(*(cell.partition(" ± ")[0] for cell in row))
        say(heading(comparison), result)
        fooled = [r["name"] for r in comparison["rows"] if "illusion" in r["regimes"] and r["rank"]]
        if fooled and comparison["kind"] == "classes":
            say(
                f"The forgetting illusion (no class accuracy, yet an LPR gap): {', '.join(fooled)}."
            )
        first = next((row for row in comparison["rows"] if row["rank"] == 1), None)
        if first and set(first["verdicts"]) != {"consistent"}:
            say(f"{first['name']} ranks first, but the audit did not clear it.")
    if summary["pending"]:
        say(f"{summary['pending']} parts have yet to run. The last shard completes the report.")


def _print_tuning(tuning: dict[str, Any] | None) -> None:
    if tuning:
        chosen = ", ".join(f"{name} {value:.3g}" for name, value in tuning["options"].items())
        say(f"The best of {len(tuning['trials'])} trials: {chosen}.")


def _barely_moved(epochs: list[dict[str, float]], levels: dict[str, float]) -> bool:
    names = [name for name in ("accuracy/forget", "loss/auc") if epochs and name in epochs[-1]]
    far = [n for n in names if abs(epochs[0][n] - levels.get(n, 0)) > 5 * NEGLIGIBLE]
    return bool(far) and all(abs(epochs[0][n] - epochs[-1][n]) < NEGLIGIBLE for n in far)

"""Tables in the terminal, and what audits and studies print."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..evaluation.report import Judged, Report, Scored
from .wording import (
    asked,
    columns_for,
    differencing,
    duplicates_warning,
    number,
    over_retrains,
    remaining,
    shortfall_of,
    standing_out,
    unsigned,
)

TONES = {"exact": "green", "consistent": "green", "residual": "red", "inconclusive": "yellow"}
SHOWN_REASONS = 2
SPREAD = "  spread"


def say(*things: object) -> None:
    # Names come from users, so nothing in them may count as markup.
    console = Console(markup=False, highlight=False, emoji=False)
    for thing in things:
        if isinstance(thing, Table):
            # Numbers are never cut short to fit a narrow window.
            needed = console.measure(thing, options=console.options.update_width(1000)).maximum
            console.width = max(console.width, needed)
        console.print(thing, soft_wrap=isinstance(thing, str))


def table(kind: str, rows: Sequence[Scored], metric: str | None = None) -> Table:
    columns = {
        k: v for k, v in columns_for(kind, metric).items() if any(k in r.metrics for r in rows)
    }
    result = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in columns.values():
        result.add_column(title.replace(" ", "\n", 1), justify="right")
    for row in rows:
        cells = [
            number(row.metrics.get(k), unsigned(k) if row.name == SPREAD else k) for k in columns
        ]
        verdict = [Text(row.verdict, TONES[row.verdict])] if isinstance(row, Judged) else []
        result.add_row(row.name, *cells, *verdict)
    return result


def print_report(report: Report) -> None:
    rows: list[Scored] = [*report.controls, *report.candidates]
    level, spread = over_retrains(report)
    rows += [Scored(name=f"references ×{len(report.retrains)}", metrics=level)] * bool(level)
    rows += [Scored(name=SPREAD, metrics=spread)] * bool(spread)
    say(asked(report.request), table(report.request.kind, rows, report.metric))
    for entry in report.candidates:
        lines = [remaining(entry), shortfall_of(entry), *entry.reasons[:SHOWN_REASONS]]
        lines += [standing_out(entry, report), differencing(entry, report)]
        say(f"{entry.name}: {entry.verdict}", *(f"  {line}" for line in lines if line))
    if report.start:
        say(report.start)
    for number_, earlier in enumerate(report.earlier, 1):
        verdicts = ", ".join(f"{c.name} {c.verdict}" for c in earlier.candidates)
        say(f"Earlier request {number_}. {asked(earlier.request)} Now: {verdicts}.")
    for row in report.exposure:
        say(
            f"Exposed under {row.name}: {row.forgotten:.1%} of the forgotten rows and "
            f"{row.retained:.1%} of the others, {row.newly} of them newly."
        )
    if report.twins:
        say(duplicates_warning(report.twins))


def print_study(results: dict[str, Any]) -> None:
    from .study import cells, heading

    for comparison in results["tables"]:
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
        if first and set(first["verdicts"]) - {"consistent", "exact"}:
            say(f"{first['name']} ranks first, but the audit did not clear it.")
    if results["pending"]:
        say(f"{results['pending']} parts have yet to run. The last shard completes the report.")

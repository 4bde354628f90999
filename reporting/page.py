"""Pages: one file each, with no scripts and nothing to fetch."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..core.forking import forked
from ..evaluation.report import Report
from ..store.files import write_text
from . import wording

if TYPE_CHECKING:
    from .style import Chart

SHOWN_ROWS, SHOWN_COLUMNS = 25, 9


def filled(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": wording.number, "counted": wording.counted}
    return environment.get_template(template).render(wording=wording, **values)


def render(template: str, folder: Path, charts: Sequence["Chart"], **values: Any) -> None:
    saved = forked([partial(chart.save, folder / "figures") for chart in charts])
    pictures = list(zip(charts, saved, strict=True))
    write_text(folder / "report.html", filled(template, pictures=pictures, **values))


def write_report(
    folder: Path,
    report: Report,
    tables: dict[str, list[dict[str, Any]]],
    charts: Sequence["Chart"],
) -> None:
    level, spread = wording.over_retrains(report)
    entries = report.candidates + report.controls
    first = report.candidates[0].name

    def exposure(row: dict[str, Any]) -> tuple[float, float]:
        return row.get(f"{first}/p", 1), -row.get(f"{first}/exposure", 0)

    shown = {
        name: (
            [_narrow(row) for row in sorted(rows, key=exposure)[:SHOWN_ROWS]],
            len(rows),
        )
        for name, rows in tables.items()
        if rows
    }
    render(
        "audit.html",
        folder,
        charts,
        report=report,
        entries=entries,
        level=level,
        spread=spread,
        tables=shown,
        metrics=sorted({name for entry in entries for name in entry.metrics}),
    )


def _narrow(row: dict[str, Any]) -> dict[str, Any]:
    """The columns that fit on paper and show no one's label. The CSV files have them all."""
    hidden: tuple[str, ...] = ("class", "part", "retained_copy", "/confidence", "/exposed_records")
    if any(name.endswith("/trace") for name in row):
        hidden += ("/exposure", "original/trace")
    return dict([item for item in row.items() if not item[0].endswith(hidden)][:SHOWN_COLUMNS])

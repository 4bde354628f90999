"""A study's tables, figures and page."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from matplotlib import rc_context

from ..store.files import write_json, write_text
from ..store.run import FORMAT, Run
from ..store.tables import read_metrics, write_csv
from .figures import CURVES, mark_illusion
from .page import render
from .ranking import COLUMNS, SHARED_COLUMNS, comparisons
from .style import STYLE, Chart, colours, legend, panels
from .wording import number, unsigned

LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "–": "--",
    "<": "$<$",
    ">": "$>$",
}


def summarise(
    folder: Path, title: str, outcomes: list[dict[str, Any]], pending: int
) -> dict[str, Any]:
    tables = comparisons(folder, outcomes)
    failures = [
        {
            **{key: outcome[key] for key in ("original", "request", "seed")},
            "method": name,
            "error": error,
        }
        for outcome in outcomes
        for name, error in outcome["failures"].items()
    ]
    summary = {
        "format": FORMAT,
        "title": title,
        "tables": tables,
        "failures": failures,
        "pending": pending,
    }
    write_json(folder / "study.json", summary)
    write_csv(
        folder / "results.csv", [_flat(table, row) for table in tables for row in table["rows"]]
    )
    write_text(folder / "results.md", "\n".join(map(_markdown, tables)))
    write_text(folder / "results.tex", "\n".join(map(_latex, tables)))
    for table in tables:
        _save_winner(folder / "winners" / f"{table['original']}-{table['request']}.yaml", table)
    with rc_context(STYLE):  # type: ignore[arg-type]
        drawn = [_illusion(tables), _layers(tables), *map(_curves, tables)]
    render(
        "study.html", folder, [c for c in drawn if c], summary=summary, cells=cells, heading=heading
    )
    return summary


def heading(table: dict[str, Any]) -> str:
    return f"{table['original']}, {table['request']}"


def cells(table: dict[str, Any]) -> list[list[str]]:
    """The header and the rows, as text."""
    extra = {"lpr_mlp/value": "MLP probe"}
    columns = COLUMNS[table["kind"]] | extra | SHARED_COLUMNS
    columns = {
        k: title for k, title in columns.items() if any(k in row["mean"] for row in table["rows"])
    }

    def cell(row: dict[str, Any], key: str) -> str:
        spread = f" ± {number(row['spread'][key], unsigned(key))}" if key in row["spread"] else ""
        return number(row["mean"].get(key), key) + spread

    def verdicts(row: dict[str, Any]) -> str:
        counts = [*sorted(row["verdicts"].items()), ("diverged", row["failed"])]
        return ", ".join(f"{n} {word}" if row["seeds"] > 1 else word for word, n in counts if n)

    body = [
        [str(r["rank"] or ""), r["name"], *(cell(r, k) for k in columns), verdicts(r)]
        for r in table["rows"]
    ]
    return [["Rank", "Model", *columns.values(), "Verdict"], *body]


def _flat(table: dict[str, Any], row: dict[str, Any]) -> dict[str, Any]:
    about = {key: table[key] for key in ("original", "request")} | {
        k: row[k] for k in ("rank", "name", "seeds")
    }
    names = "consistent", "inconclusive", "residual", "exact"
    verdicts = {name: row["verdicts"].get(name, 0) for name in names}
    spreads = {f"{key}/sd": value for key, value in row["spread"].items()}
    return about | verdicts | dict(sorted((row["mean"] | spreads).items()))


def _markdown(table: dict[str, Any]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\|*_`<\[])", r"\\\1", text)

    header, *rows = ("| " + " | ".join(map(escape, row)) + " |" for row in cells(table))
    rule = "|--:|---|" + "--:|" * (len(cells(table)[0]) - 3) + "---|"
    return "\n".join([f"## {escape(heading(table))}", "", header, rule, *rows, ""])


def _latex(table: dict[str, Any]) -> str:
    def escape(text: str) -> str:
        return "".join(LATEX.get(c, f"\\{c}" if c in "&%$#_{}" else c) for c in text)

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in cells(table))
    opening = r"\begin{tabular}{rl" + "r" * (len(cells(table)[0]) - 3) + "l}"
    caption = rf"\caption{{{escape(heading(table))}}}"
    lines = [r"\begin{table}", caption, opening, r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])


def _save_winner(path: Path, table: dict[str, Any]) -> None:
    """The best method as a config of `vestige unlearn`, with how it fared."""
    winner = next((row for row in table["rows"] if row["rank"] == 1 and not row["failed"]), None)
    if winner:
        run = yaml.safe_load((Path(winner["runs"][0]) / "config.yaml").read_bytes())
        config = {"model": winner["method"], "stop": run["stop"], "stopping": run["stopping"]}
        verdicts = ", ".join(f"{count} {name}" for name, count in winner["verdicts"].items())
        write_text(
            path,
            f"# Ranked first. Its verdicts: {verdicts}.\n"
            + yaml.safe_dump(config, sort_keys=False),
        )


def _by_class(tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [t for t in tables if t["kind"] == "classes" and "lpr/gap" in t["rows"][-1]["mean"]]


def _illusion(tables: list[dict[str, Any]]) -> Chart | None:
    rows = [row for table in _by_class(tables) for row in table["rows"]]
    if not rows:
        return None
    colour = colours(dict.fromkeys(row["name"] for row in rows))
    figure, (ax,) = panels(1, height=max(3.4, 0.22 * len(colour)))
    for row in rows:
        point = (row["mean"].get(key, np.nan) for key in ("accuracy/forget_unseen", "lpr/gap"))
        ax.plot(*point, "o", color=colour[row["name"]], gid=row["name"])
    mark_illusion(ax, "held-out")
    legend(figure, [ax])
    caption = "One point per method, original and request. The shaded region is the illusion."
    return Chart("illusion", "The forgetting illusion", caption, figure)


def _layers(tables: list[dict[str, Any]]) -> Chart | None:
    if not (tables := _by_class(tables)):
        return None
    colour = colours(dict.fromkeys(row["name"] for table in tables for row in table["rows"]))
    figure, axes = panels(len(tables), height=max(2.8, 0.22 * len(colour) / -(-len(tables) // 3)))
    for ax, table in zip(axes, tables, strict=True):
        keys = [key for key in table["rows"][-1]["mean"] if key.startswith("lpr/gap/")]
        for row in table["rows"]:
            gaps = [row["mean"].get(key, np.nan) for key in keys]
            ax.plot(gaps, "o-", ms=3, color=colour[row["name"]], gid=row["name"])
        ax.set(title=heading(table), ylabel="LPR gap")
        ax.set_xticks(
            range(len(keys)), [key.split("/", 2)[2] for key in keys], rotation=30, ha="right"
        )
    legend(figure, axes)
    return Chart("layers", "Layer by layer", "The mean LPR gap to retraining.", figure)


def _curves(table: dict[str, Any]) -> Chart | None:
    """Each method's mean over the seeds, for the epochs that all of them ran."""
    wanted, levels = CURVES[table["kind"]], defaultdict(list)
    curves: dict[str, dict[str, list]] = defaultdict(dict)
    for row in table["rows"]:
        histories = [read_metrics(Path(run) / "metrics.csv") for run in row["runs"]]
        for key in (k for k in wanted if histories and all(h and k in h[0] for h in histories)):
            epochs = zip(*histories, strict=False)
            curves[key][row["name"]] = [np.mean([r.get(key, np.nan) for r in e]) for e in epochs]
        for run in row["runs"]:
            for key, level in Run.open(run).manifest.retrain_levels.items():
                levels[key].append(level)
    if not curves:
        return None
    colour = colours(row["name"] for row in table["rows"])
    figure, axes = panels(len(curves), height=max(2.4, 0.22 * len(colour) / -(-len(curves) // 3)))
    for ax, (key, methods) in zip(axes, curves.items(), strict=True):
        if levels[key]:
            ax.axhline(
                float(np.mean(levels[key])), color=colour["references"], ls="--", gid="references"
            )
        for name, values in methods.items():
            ax.plot(values, color=colour[name], gid=name)
        ax.set(title=wanted[key], xlabel="Epoch")
    legend(figure, axes)
    name = f"curves-{table['original']}-{table['request']}"
    caption = "The mean over seeds, on the monitor rows."
    return Chart(name, f"Epoch by epoch: {heading(table)}", caption, figure)

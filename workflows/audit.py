"""Audit unlearned models on the audit rows, beside the original and the retrains."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean
from typing import Any

from ..auditing import Outputs
from ..auditing.evidence import record_test
from ..auditing.membership import attack_metrics
from ..auditing.metrics import Diagnostics
from ..auditing.verdict import MARGIN
from ..datamodules import Request
from ..store.errors import InputError
from ..store.files import read_json, snapshot, write_json, write_tensors
from ..store.run import FORMAT, Run
from ..store.tables import read_metrics, write_csv
from . import references as extra
from . import ulira as u_lira
from .candidates import Candidate, Case, case_of_runs
from .examination import Examination
from .exposure import exposure_changes
from .history import earlier_examinations, recipe_problem, remaining_copies
from .lineage import describe
from .per_record import person_rows, record_rows
from .recipe import Recipe
from .trainers import device_for, exclusive, placement


def audit(
    runs: Sequence[Path | str] | Case,
    out: Path | str,
    *,
    references: int = 6,
    margin: float = MARGIN,
    ulira: int = 0,
    html: bool = True,
    diagnostics: Diagnostics | None = None,
    trainer: dict[str, Any] | None = None,
    data: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Audit runs that answer the same request. Returns what `report.json` holds."""
    case = runs if isinstance(runs, Case) else case_of_runs(runs, data)
    trainer, diagnostics = trainer or {}, diagnostics or Diagnostics()
    recipe, dataset, device = case.recipe, case.data, device_for(trainer)
    extra.check_count(references)
    u_lira.check_ulira(ulira, dataset.rows.kind, references, all(c.run for c in case.candidates))
    if not 0 < margin <= 0.25:
        raise InputError(f"--margin must lie above 0 and be at most 0.25, not {margin}.")
    original = case.network_before(-1)

    config = {
        "references": references,
        "margin": margin,
        "ulira": ulira,
        "html": html,
        "diagnostics": asdict(diagnostics),
    }
    models = [(c.name, c.about["weights"]) for c in case.candidates]
    folder = Run.claim(
        out,
        identity=[config, models, describe(dataset), [run is None for run in case.befores]],
        config=case.config() | config,
        command="audit",
    )
    if folder.finished:
        return read_json(folder.path / "report.json")

    with exclusive(folder, trainer):
        retrains = extra.references(recipe, dataset, references, trainer)
        shadows = extra.shadows(recipe, dataset, trainer) if references else []
        if placement(trainer)[0] > 0:
            # The other ranks were only there to train their share.
            return {}
        networks = [retrain.network for retrain in retrains]
        exam = Examination(dataset, original, networks, shadows, device, diagnostics, margin)
        exam = replace(exam, layers=recipe.layers, head=recipe.head, cached=True)
        outputs = {c.name: exam.observe(c.network) for c in case.candidates}
        if ulira:
            seconds = sum(c.about["cost"]["seconds"] for c in case.candidates)
            u_lira.announce(ulira, len(outputs), mean(r.seconds for r in retrains), seconds)
        entries = [
            _judge(c, outputs[c.name], exam, recipe, ulira, trainer) for c in case.candidates
        ]
        report = _report(case, exam, entries, retrains, folder)
        tables = _tables(case, exam, outputs)
        if "riskiest" in case.requests[-1] and original and networks:
            later = {c.name: c.network for c in case.candidates} | {"retrain": networks[0]}
            changes = exposure_changes(recipe, dataset, original, later, trainer)
            report["exposure"], tables["newly_exposed"] = changes

        if retrains:
            write_tensors(folder.path / "retrained.pt", snapshot(networks[0].state_dict()))
            report["retrained"] = str(folder.path / "retrained.pt")
        for name, rows in tables.items():
            if rows:
                write_csv(folder.path / f"{name}.csv", rows)
        write_json(folder.path / "report.json", report)
        if html:
            _write_page(folder.path, report, tables, case, exam, outputs)
        folder.update(status="done")
    return report


def _report(
    case: Case,
    exam: Examination,
    entries: list[dict[str, Any]],
    retrains: list[extra.Reference],
    folder: Run,
) -> dict[str, Any]:
    earlier, before = _recheck(case, exam, entries), case.befores[-1]
    if problem := recipe_problem(case, exam):
        for entry in entries:
            object_to(entry, "inconclusive", problem)
    return {
        "format": FORMAT,
        "request": _request(
            Request(**case.requests[-1]).summary(case.data.records, case.data.rows), exam
        ),
        "margin": exam.margin,
        "candidates": entries,
        "controls": [
            {"name": name, **exam.judge(control), **exam.describe(control)}
            for name, control in exam.controls.items()
        ],
        "retrains": [
            {"name": f"retrain-{k}", "seed": r.seed, "metrics": dict(m), "absent": m.absent}
            for k, (r, m) in enumerate(zip(retrains, exam.retrain_metrics, strict=True), 1)
        ],
        "earlier": earlier,
        "twins": case.data.twins(),
        "remaining_copies": remaining_copies(case, str(folder.path)),
        "provenance": {
            **{key: folder.manifest[key] for key in ("started", "versions")},
            "original": before and str(before.path),
            "original_weights": before and before.manifest["weights"],
            "recipe": asdict(case.recipe),
            "data": describe(case.data),
        },
    }


def _tables(
    case: Case, exam: Examination, outputs: dict[str, Outputs]
) -> dict[str, list[dict[str, Any]]]:
    if exam.panel.classes:
        return {}
    models = {"original": (exam.original, exam.controls["original"])} if exam.original else {}
    records = record_rows(
        exam, models | {c.name: (c.network, outputs[c.name]) for c in case.candidates}
    )
    return {"records": records, "people": person_rows(records)}


def _judge(
    candidate: Candidate,
    outputs: Outputs,
    exam: Examination,
    recipe: Recipe,
    ulira: int,
    trainer: dict[str, Any],
) -> dict[str, Any]:
    entry = {"name": candidate.name, **candidate.about, **exam.describe(outputs)}
    tests = []
    if ulira:
        method = candidate.about["method"]
        if "stop_after" in method["init_args"] and not method["init_args"].get("rewind"):
            method = method | {"init_args": method["init_args"] | {"stop_after": entry["epoch"]}}
        scores = u_lira.fit_ulira(exam, recipe, method, ulira, trainer)
        # Each method has an attack of its own, which the retrains must face too.
        attack = f"ulira-{candidate.name}"
        for model in (outputs, *exam.retrains):
            model.memo[attack] = scores(model)
        tests = [record_test(exam.panel, attack, "the U-LiRA attack", bounded=False)]
        found = attack_metrics(exam.panel, outputs, (), [attack])
        entry["metrics"] |= {name.replace(attack, "ulira"): value for name, value in found.items()}
    entry |= exam.judge(outputs, tests)
    if entry.get("status") == "diverged":
        object_to(entry, "inconclusive", f"The run failed. {entry['stop_reason']}")
    if not entry["changed"]:
        object_to(entry, "residual", "Nothing was unlearned: these are the original's weights.")
    return entry


def object_to(entry: dict[str, Any], verdict: str, reason: str) -> None:
    """Lower an entry's verdict to at most `verdict`, and put the reason first."""
    entry["reasons"] = [reason, *(entry["reasons"] if entry["verdict"] != "consistent" else ())]
    entry["verdict"] = "residual" if entry["verdict"] == "residual" else verdict


def _recheck(
    case: Case, latest: Examination, entries: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Each candidate's verdict on each earlier request. A residual there is a residual here."""
    earlier = []
    for number, (summary, exam) in enumerate(earlier_examinations(case, latest)):
        verdicts = [
            {"name": c.name, **exam.judge(exam.observe(c.network))} for c in case.candidates
        ]
        earlier.append({"request": _request(summary, exam), "candidates": verdicts})
        for entry, found in zip(entries, verdicts, strict=True):
            if found["verdict"] == "residual":
                reason = f"Earlier request {number + 1} is not forgotten. {found['reasons'][0]}"
                object_to(entry, "residual", reason)
    return earlier


def _request(summary: dict[str, Any], exam: Examination) -> dict[str, Any]:
    audited = len(exam.panel.forget) - exam.unaudited
    return summary | {"audited_rows": audited, "held_out_rows": len(exam.panel.unseen_like_forget)}


def _write_page(
    folder: Path,
    report: dict[str, Any],
    tables: dict[str, list[dict[str, Any]]],
    case: Case,
    exam: Examination,
    outputs: dict[str, Outputs],
) -> None:
    from ..reporting.figures import Material, draw_all
    from ..reporting.page import write_report

    runs = {c.name: c.run for c in case.candidates if c.run}
    material = Material(
        report,
        exam.panel,
        {name: o for name, o in exam.controls.items() if name == "original"} | outputs,
        exam.retrains,
        {name: read_metrics(run.path / "metrics.csv") for name, run in runs.items()},
        next((run.manifest["retrain_levels"] for run in runs.values()), {}),
    )
    write_report(folder, report, tables, draw_all(material))

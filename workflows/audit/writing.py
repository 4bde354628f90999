"""What an audit writes: its report, its tables and its page."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ...auditing import Outputs
from ...evaluation import references as extra
from ...evaluation.auditor import Auditor
from ...evaluation.case import Case
from ...evaluation.copies import remaining_copies
from ...evaluation.judging import Decision
from ...evaluation.per_record import person_rows, record_rows
from ...evaluation.report import Audited, Judged, Provenance, Recheck, Report, Scored
from ...evaluation.start import READS_DATA
from ...recipes.trained import describe
from ...store.ledger import Audit, Entry, note_event
from ...store.manifest import Start
from ...store.receipt import Copy
from ...store.run import FORMAT, Run
from ...store.tables import read_metrics


def report_of(
    case: Case,
    auditor: Auditor,
    earlier: list[Auditor],
    entries: list[tuple[Judged, Decision]],
    retrains: list[extra.Reference],
    start: Start,
    folder: Run,
) -> Report:
    before, asked = case.parents[-1], list(map(_request, case.requests, [*earlier, auditor]))
    reads_rows = case.recipe.reads_data and case.rows_remain
    rechecks = [
        Recheck(
            request=request,
            candidates=[
                Judged(name=e.name, exact=e.exact, **vars(d.earlier[k])) for e, d in entries
            ],
        )
        for k, request in enumerate(asked[:-1])
    ]
    return Report(
        format=FORMAT,
        request=asked[-1],
        doubts=list(auditor.doubts),
        start=" ".join(filter(None, [start.basis, READS_DATA * reads_rows])) or None,
        metric=auditor.metric,
        margin=auditor.margin,
        candidates=[entry for entry, _ in entries],
        controls=[
            Judged(name=name, **vars(auditor.judge(control)), **auditor.describe(control))
            for name, control in auditor.controls.items()
        ],
        retrains=[
            Scored(name=f"reference-{k}", seed=r.seed, metrics=m, absent=m.absent)
            for k, (r, m) in enumerate(zip(retrains, auditor.retrain_metrics, strict=True), 1)
        ],
        earlier=rechecks,
        twins=case.twins(),
        remaining_copies=_copies(case, folder),
        provenance=Provenance(
            started=folder.manifest.started,
            versions=folder.manifest.versions,
            original=str(before.path) if before else None,
            original_weights=before.manifest.weights if before else None,
            recipe=case.recipe.plain(),
            data=describe(case.data),
        ),
    )


def _copies(case: Case, folder: Run) -> list[Copy]:
    runs = [c.run for c in case.candidates if c.run]
    earlier, last = [run.path for run in case.parents if run], (runs or case.parents)[-1]
    assert last is not None
    found = remaining_copies(
        last, earlier, case.data.sources(), case.requests[-1], case.rows_remain
    )
    more = {
        run.checkpoint.parent: "Optimiser state and earlier epochs."
        for run in runs
        if run.manifest.format == 1 and run.checkpoint.exists()
    }
    if case.data.rows.kind == "records":
        more[folder.path] = "This report names the records, and its CSV files have their classes."
    return found + [Copy(path=str(path), holds=what) for path, what in more.items()]


def tables_of(
    case: Case, auditor: Auditor, outputs: dict[str, Outputs]
) -> dict[str, list[dict[str, Any]]]:
    if auditor.eval_set.classes or len(case.data.rows.forget) == 0:
        return {}
    models = {name: one for name, one in auditor.controls.items() if name == "original"} | outputs
    records = record_rows(auditor, models)
    return {"records": records, "people": person_rows(records, auditor, models)}


def note_verdicts(case: Case, report: Report, folder: Run) -> None:
    """Beside each run's ledger, for when the rows are erased and no test can be repeated."""
    tested = [len(rows.forget) and not rows.erased for rows in case.data.rows.history()[1:]]
    for at, candidate in enumerate(case.candidates):
        each = [*(earlier.candidates[at] for earlier in report.earlier), report.candidates[at]]
        verdicts = {k + 1: one.verdict for k, one in enumerate(each) if tested[k]}
        event = Audit(at=folder.manifest.started, report=str(folder.path), verdicts=verdicts)
        # Someone else's run may be read-only.
        with suppress(OSError):
            if candidate.run:
                note_event(candidate.run.path, event)


def _request(entry: Entry, auditor: Auditor) -> Audited:
    rows = auditor.data.rows
    return Audited(
        **entry.asked.updated(erased_rows=rows.erased).plain(),
        has_people=auditor.data.records.groups is not None,
        audited_rows=len(rows.forget) and len(auditor.eval_set.forget) - auditor.unaudited,
        held_out_rows=len(rows.forget) and len(auditor.eval_set.unseen_like_forget),
    )


def write_page(
    folder: Path,
    report: Report,
    tables: dict[str, list[dict[str, Any]]],
    case: Case,
    auditor: Auditor,
    outputs: dict[str, Outputs],
) -> None:
    from ...reporting.figures import Material, draw_all
    from ...reporting.labels import label_hider
    from ...reporting.page import write_report

    runs = {c.name: c.run for c in case.candidates if c.run}
    material = Material(
        report,
        auditor.eval_set,
        {name: o for name, o in auditor.controls.items() if name == "original"} | outputs,
        auditor.retrains,
        {name: read_metrics(run.path / "metrics.csv") for name, run in runs.items()},
        next((run.manifest.retrain_levels for run in runs.values()), {}),
    )
    hide = label_hider(case.data.records)
    tables = {
        name: [row | {"id": hide(row["id"])} if "id" in row else row for row in rows]
        for name, rows in tables.items()
    }

    def shown(request: Audited) -> Audited:
        return request.updated(not_in_training=hide(request.not_in_training))

    earlier = [one.updated(request=shown(one.request)) for one in report.earlier]
    report = report.updated(
        twins=hide(report.twins),
        request=shown(report.request),
        earlier=earlier,
        candidates=[entry.updated(exposed=hide(entry.exposed)) for entry in report.candidates],
    )
    write_report(folder, report, tables, draw_all(material) if len(case.data.rows.forget) else [])

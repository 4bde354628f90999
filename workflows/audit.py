"""Audit unlearned models on the audit rows, beside the original and the retrains."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean
from typing import Any

from ..auditing import Outputs
from ..auditing.evidence import record_test
from ..auditing.membership import attack_metrics
from ..auditing.metrics import Diagnostics
from ..auditing.verdict import TOLERANCE
from ..evaluation import references as extra
from ..evaluation import ulira as u_lira
from ..evaluation.auditor import Auditor, check_margin
from ..evaluation.case import Candidate, Case, case_of_runs
from ..evaluation.copies import remaining_copies
from ..evaluation.exposure import exposure_changes
from ..evaluation.judging import Decision, decide_on, earlier_auditors
from ..evaluation.per_record import person_rows, record_rows
from ..evaluation.quality import recipe_doubt
from ..evaluation.report import Audited, Judged, Provenance, Recheck, Report, Scored
from ..evaluation.start import READS_DATA, start_of
from ..lightning_modules.outcome import Outcome
from ..networks import preprocessing_of
from ..recipes.choice import check_metric
from ..recipes.options import learning_options
from ..recipes.trained import describe
from ..recipes.trainers import device_for, exclusive, placed, placement
from ..store.files import read_json, write_json
from ..store.ledger import Audit, Entry, note_event
from ..store.manifest import Start
from ..store.receipt import Copy
from ..store.run import FORMAT, PREPROCESSING, Run
from ..store.tables import read_metrics, write_csv

# Raise this when the checks change, so that an old report is never served as a new one.
CHECKS = 3


def audit(
    runs: Sequence[Path | str] | Case,
    out: Path | str,
    *,
    references: int = extra.REFERENCES,
    margin: float = TOLERANCE,
    ulira: int = 0,
    attest: str | None = None,
    metric: str | None = None,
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
    check_margin(margin)
    check_metric(metric)
    original = case.network_before(-1)
    if not any(len(rows.forget) for rows in dataset.rows.history()):
        references = ulira = 0

    config = {
        "references": references,
        "margin": margin,
        "ulira": ulira,
        "attest": attest,
        "metric": metric,
        "html": html,
        "diagnostics": asdict(diagnostics),
    }
    models = [(c.name, c.weights, preprocessing_of(c.network)) for c in case.candidates]
    known = [CHECKS, recipe.plain(), recipe.code_hash()]
    folder = Run.claim(
        out,
        identity=[
            config,
            known,
            models,
            describe(dataset).plain(),
            [run is None for run in case.parents],
        ],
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
        networks = extra.Networks(retrains)
        auditor = Auditor(dataset, original, networks, shadows, device, diagnostics, margin)
        auditor = replace(
            auditor,
            layers=recipe.layers,
            head=recipe.head,
            metric=metric or recipe.metric,
            cached=True,
        )
        outputs = {c.name: auditor.observe(c.network) for c in case.candidates}
        trained = original or case.candidates[0].network
        start = start_of(recipe, dataset, trained, device, attest)
        # The references come from the same recipe, so most doubts about a retrain are theirs too.
        doubts = [start.doubt, *(d for c in case.candidates for d in c.doubts(attest))]
        shared = dict.fromkeys(d.reason for d in doubts if d and d.answer != "erase")
        auditor.doubt(*shared, _adopted_recipe_doubt(case, auditor))
        steps = enumerate(dataset.rows.history()[1:-1])
        originals = [case.network_before(k) if len(rows.forget) else None for k, rows in steps]
        earlier = earlier_auditors(auditor, originals)
        if ulira:
            seconds = sum(c.run.manifest.cost.seconds or 0 for c in case.candidates if c.run)
            u_lira.announce(ulira, len(outputs), mean(r.seconds for r in retrains), seconds)
        entries = [
            _judge(
                c,
                outputs[c.name],
                auditor,
                earlier,
                case,
                ulira,
                trainer,
                not (shared or c.doubts(attest)),
            )
            for c in case.candidates
        ]
        report = _report(case, auditor, earlier, entries, retrains, start, folder)
        tables = _tables(case, auditor, outputs)
        if case.requests[-1].asked.riskiest and original and networks:
            later = {c.name: c.network for c in case.candidates} | {"retrain": networks[0]}
            exposure, tables["newly_exposed"] = exposure_changes(
                recipe, dataset, original, later, trainer
            )
            report = report.updated(exposure=exposure)
        # First, so that `erase` can tell whose files these are, wherever this run is killed.
        write_json(folder.path / "report.json", report.plain())
        if retrains and not auditor.doubts:
            folder.update(files=(files := recipe.save(networks[0], folder.path, "retrained").files))
            offered = {"retrained": files[0]}
            offered |= {"preprocessing": PREPROCESSING} if PREPROCESSING in files else {}
            report = report.updated(**{k: str(folder.path / name) for k, name in offered.items()})
        for name, rows in tables.items():
            if rows:
                write_csv(folder.path / f"{name}.csv", rows)
        write_json(folder.path / "report.json", report.plain())
        if html:
            _write_page(folder.path, report, tables, case, auditor, outputs)
        _note_verdicts(case, report, folder)
        folder.update(status="done")
    return report.plain()


def _adopted_recipe_doubt(case: Case, auditor: Auditor) -> str | None:
    """The options given to `adopt` are only a claim. The oldest model that is left tests it."""
    left = [k for k, run in enumerate(case.parents) if run]
    if not left:
        return None
    oldest, network = case.parents[left[0]], case.network_before(left[0])
    assert oldest is not None
    assert network is not None
    if "adopt" not in [
        oldest.manifest.command,
        *(link.command for link in oldest.manifest.lineage),
    ]:
        return None
    remedy = "Adopt the model again, with a recipe that trains as you did."
    return recipe_doubt(auditor, network, case.data.rows.history()[left[0]], remedy)


def _report(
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
            Scored(name=f"retrain-{k}", seed=r.seed, metrics=m, absent=m.absent)
            for k, (r, m) in enumerate(zip(retrains, auditor.retrain_metrics, strict=True), 1)
        ],
        earlier=rechecks,
        twins=case.data.duplicates(),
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


def _tables(
    case: Case, auditor: Auditor, outputs: dict[str, Outputs]
) -> dict[str, list[dict[str, Any]]]:
    if auditor.eval_set.classes or len(case.data.rows.forget) == 0:
        return {}
    models = (
        {"original": (auditor.original, auditor.controls["original"])} if auditor.original else {}
    )
    records = record_rows(
        auditor, models | {c.name: (c.network, outputs[c.name]) for c in case.candidates}
    )
    return {"records": records, "people": person_rows(records)}


def _judge(
    candidate: Candidate,
    outputs: Outputs,
    auditor: Auditor,
    earlier: list[Auditor],
    case: Case,
    ulira: int,
    trainer: dict[str, Any],
    trusted: bool,
) -> tuple[Judged, Decision]:
    about, tests = candidate.about() | auditor.describe(outputs), []
    if ulira and candidate.run:
        manifest = candidate.run.manifest
        method, given = manifest.method, manifest.method["init_args"]
        if "stop_after" in given and not given.get("rewind"):
            method = method | {"init_args": given | {"stop_after": manifest.epoch}}
        options = learning_options(manifest.trainer) | placed(trainer)
        scores = u_lira.fit_ulira(auditor, case.recipe, method, ulira, options)
        # Each method has an attack of its own, which the retrains must face too.
        attack = f"ulira-{candidate.name}"
        for model in (outputs, *auditor.retrains):
            model.memo[attack] = scores(model)
        tests = [record_test(auditor.eval_set, attack, "the U-LiRA attack", bounded=False)]
        found = attack_metrics(auditor.eval_set, outputs, (), [attack])
        about["metrics"] |= {name.replace(attack, "ulira"): value for name, value in found.items()}
    exact = trusted and Outcome.of(candidate.network).exact
    own = candidate.run.ledger() if candidate.run else None
    decision = decide_on(candidate.network, outputs, auditor, earlier, exact, tests, own)
    return decision.entry(**about), decision


def _note_verdicts(case: Case, report: Report, folder: Run) -> None:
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
        audited_rows=len(rows.forget) and len(auditor.eval_set.forget) - auditor.unaudited,
        held_out_rows=len(rows.forget) and len(auditor.eval_set.unseen_like_forget),
    )


def _write_page(
    folder: Path,
    report: Report,
    tables: dict[str, list[dict[str, Any]]],
    case: Case,
    auditor: Auditor,
    outputs: dict[str, Outputs],
) -> None:
    from ..reporting.figures import Material, draw_all
    from ..reporting.labels import label_hider
    from ..reporting.page import write_report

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
        twins=hide(report.twins), request=shown(report.request), earlier=earlier
    )
    write_report(folder, report, tables, draw_all(material) if len(case.data.rows.forget) else [])

"""Audit unlearned models on the audit rows, beside the original and the retrains."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from ..auditing import Outputs
from ..auditing.evidence import record_test
from ..auditing.membership import attack_metrics
from ..auditing.metrics import Diagnostics
from ..auditing.verdict import TOLERANCE
from ..datamodules import Request, Split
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
from ..evaluation.start import Start, start_of
from ..networks import preprocessing_of
from ..recipes import Training
from ..recipes.choice import check_metric
from ..recipes.options import learning_options
from ..recipes.trained import describe
from ..recipes.trainers import device_for, exclusive, placed, placement
from ..store.code import code_digest
from ..store.files import read_json, write_json
from ..store.ledger import Entry
from ..store.run import FORMAT, PREPROCESSING, Run
from ..store.tables import read_metrics, write_csv

# Raise this when the checks change, so that an old report is never served as a new one.
CHECKS = 2


def audit(
    runs: Sequence[Path | str] | Case,
    out: Path | str,
    *,
    references: int = 6,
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
    known = [CHECKS, recipe.plain(), code_digest(recipe.modules(), libraries=False)]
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
        auditor.doubt(start.doubt, _adopted_recipe_doubt(case, auditor))
        originals = [case.network_before(k) for k in range(len(case.requests) - 1)]
        earlier = earlier_auditors(auditor, originals)
        if ulira:
            seconds = sum(c.run.manifest.cost.seconds or 0 for c in case.candidates if c.run)
            u_lira.announce(ulira, len(outputs), mean(r.seconds for r in retrains), seconds)
        entries = [
            _judge(c, outputs[c.name], auditor, earlier, recipe, ulira, trainer)
            for c in case.candidates
        ]
        report = _report(case, auditor, earlier, entries, retrains, start, folder)
        tables = _tables(case, auditor, outputs)
        if case.requests[-1].riskiest and original and networks:
            later = {c.name: c.network for c in case.candidates} | {"retrain": networks[0]}
            exposure, tables["newly_exposed"] = exposure_changes(
                recipe, dataset, original, later, trainer
            )
            report = report.updated(exposure=exposure)
        if retrains and not auditor.doubts:
            files = recipe.save(networks[0], folder.path, "retrained").files
            offered = {"retrained": files[0]}
            offered |= {"preprocessing": PREPROCESSING} if PREPROCESSING in files else {}
            report = report.updated(**{k: str(folder.path / name) for k, name in offered.items()})
        for name, rows in tables.items():
            if rows:
                write_csv(folder.path / f"{name}.csv", rows)
        write_json(folder.path / "report.json", report.plain())
        if html:
            _write_page(folder.path, report, tables, case, auditor, outputs)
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
    before, history = case.parents[-1], case.data.rows.history()[1:]
    asked = list(map(partial(_request, case), case.requests, history, [*earlier, auditor]))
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
        start=start.basis,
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
        remaining_copies=remaining_copies(case, str(folder.path)),
        provenance=Provenance(
            started=folder.manifest.started,
            versions=folder.manifest.versions,
            original=str(before.path) if before else None,
            original_weights=before.manifest.weights if before else None,
            recipe=case.recipe.plain(),
            data=describe(case.data),
        ),
    )


def _tables(
    case: Case, auditor: Auditor, outputs: dict[str, Outputs]
) -> dict[str, list[dict[str, Any]]]:
    if auditor.eval_set.classes:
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
    recipe: Training,
    ulira: int,
    trainer: dict[str, Any],
) -> tuple[Judged, Decision]:
    about, tests = candidate.about() | auditor.describe(outputs), []
    if ulira and candidate.run:
        manifest = candidate.run.manifest
        method, given = manifest.method, manifest.method["init_args"]
        if "stop_after" in given and not given.get("rewind"):
            method = method | {"init_args": given | {"stop_after": manifest.epoch}}
        options = learning_options(manifest.trainer) | placed(trainer)
        scores = u_lira.fit_ulira(auditor, recipe, method, ulira, options)
        # Each method has an attack of its own, which the retrains must face too.
        attack = f"ulira-{candidate.name}"
        for model in (outputs, *auditor.retrains):
            model.memo[attack] = scores(model)
        tests = [record_test(auditor.eval_set, attack, "the U-LiRA attack", bounded=False)]
        found = attack_metrics(auditor.eval_set, outputs, (), [attack])
        about["metrics"] |= {name.replace(attack, "ulira"): value for name, value in found.items()}
    decision = decide_on(candidate.network, outputs, auditor, earlier, tests)
    return decision.entry(**about), decision


def _request(case: Case, entry: Entry, rows: Split, auditor: Auditor) -> Audited:
    return Audited(
        **Request(**entry.request()).summary(case.data.records, rows).plain(),
        audited_rows=len(auditor.eval_set.forget) - auditor.unaudited,
        held_out_rows=len(auditor.eval_set.unseen_like_forget),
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
    write_report(folder, report, tables, draw_all(material))

"""Audit unlearned models on the audit rows, beside the original and the retrains."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mean
from typing import Any

from ...auditing import Outputs
from ...auditing.evidence import record_test
from ...auditing.membership import attack_metrics
from ...auditing.metrics import Diagnostics
from ...core.progress import Progress
from ...evaluation import references as extra
from ...evaluation import ulira as u_lira
from ...evaluation.auditor import Auditor, check_margin
from ...evaluation.case import Candidate, Case, case_of_runs
from ...evaluation.exposure import exposure_changes
from ...evaluation.judging import Decision, decide_on, earlier_auditors
from ...evaluation.looks import MOST_REFERENCES, Count, looks
from ...evaluation.quality import recipe_doubt
from ...evaluation.replay import Replay
from ...evaluation.report import Judged
from ...evaluation.start import start_of
from ...lightning_modules.outcome import Outcome
from ...networks import preprocessing_of
from ...networks.frozen import frozen_layers
from ...recipes import BuiltInTraining
from ...recipes.choice import check_metric
from ...recipes.trained import describe
from ...recipes.trainers import device_for, exclusive, placement
from ...store.files import read_json, write_json
from ...store.run import PREPROCESSING, Run
from ...store.tables import write_csv
from .settling import announce, settle
from .writing import note_verdicts, report_of, tables_of, write_page

# Raise this when the checks change, so that an old report is never served as a new one.
CHECKS = 4


def audit(
    runs: Sequence[Path | str] | Case,
    out: Path | str,
    *,
    references: Count = extra.REFERENCES,
    max_references: int = MOST_REFERENCES,
    margin: float | None = None,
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
    steps = looks(references, max_references)
    u_lira.check_ulira(ulira, dataset.rows.kind, steps[0][0], all(c.run for c in case.candidates))
    check_margin(margin)
    check_metric(metric)
    original = case.network_before(-1)
    if not any(len(rows.forget) for rows in dataset.rows.history()):
        references, max_references, ulira, steps = 0, MOST_REFERENCES, 0, looks(0)

    config = {
        "references": references,
        "max_references": max_references,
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
        if references == "auto" and placement(trainer)[0] == 0:
            announce(case, steps, trainer)
        retrains = extra.references(recipe, dataset, steps[0][0], trainer)
        shadows = extra.shadows(recipe, dataset, trainer) if references else []
        if placement(trainer)[0] > 0:
            # The other ranks were only there to train their share.
            return {}
        networks = extra.Networks(retrains)
        trained = original or case.candidates[0].network
        auditor = Auditor(dataset, original, networks, shadows, device, diagnostics, margin)
        auditor = replace(
            auditor,
            layers=recipe.layers,
            head=recipe.head,
            metric=metric or recipe.metric,
            cached=True,
            described=True,
            # A user's own recipe may call libraries that do not survive a fork. A copy has fewer
            # threads, which round differently, so it would run frozen layers again.
            forks=isinstance(recipe, BuiltInTraining) and not frozen_layers(trained),
            sweeps=outline.sweeps if (outline := recipe.outline(dataset)) else None,
            original_is_plain=case.original_is_plain,
            hint=": raise --max_references" if references == "auto" else ": try --references auto",
        )
        outputs = auditor.observe_all({c.name: c.network for c in case.candidates})
        start = start_of(recipe, dataset, trained, device, attest)
        # The references come from the same recipe, so most doubts about a retrain are theirs too.
        doubts = [start.doubt, *(d for c in case.candidates for d in c.doubts(attest))]
        shared = dict.fromkeys(d.reason for d in doubts if d and d.answer != "erase")
        auditor.doubt(*shared, _adopted_recipe_doubt(case, auditor))
        retrains = settle(case, auditor, outputs, steps, trainer)
        before = enumerate(dataset.rows.history()[1:-1])
        originals = [case.network_before(k) if len(rows.forget) else None for k, rows in before]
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
            for c in Progress(case.candidates, "Judging", unit=" models")
        ]
        report = report_of(case, auditor, earlier, entries, retrains, start, folder)
        tables = tables_of(case, auditor, outputs)
        if case.requests[-1].asked.riskiest and original and networks:
            later = {c.name: c.network for c in case.candidates} | {"reference": networks[0]}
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
            write_page(folder.path, report, tables, case, auditor, outputs)
        note_verdicts(case, report, folder)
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
        replay = Replay.of(case.recipe, candidate.run.manifest, trainer)
        scores = u_lira.fit_ulira(auditor, replay, ulira)
        # Each method has an attack of its own, which the retrains must face too.
        attack = f"ulira-{candidate.name}"
        for model in (outputs, *outputs.peers, *auditor.retrains):
            model.memo[attack] = scores(model)
        tests = [
            record_test(auditor.eval_set, attack, "the U-LiRA attack", weight=3, bounded=False)
        ]
        found = attack_metrics(auditor.eval_set, outputs, (), [attack])
        about["metrics"] |= {name.replace(attack, "ulira"): value for name, value in found.items()}
    exact = trusted and Outcome.of(candidate.network).exact
    own = candidate.run.ledger() if candidate.run else None
    decision = decide_on(candidate.network, outputs, auditor, earlier, exact, tests, own)
    return decision.entry(**about), decision

"""Deliver a method's model, with the ledger and, for a retrain, the receipt."""

import shlex
from pathlib import Path
from typing import Any

from ...core.watching import data_files, users_files
from ...datamodules import DataModule
from ...datamodules.answer import Answer
from ...datamodules.records import is_among
from ...evaluation.branches import other_branches
from ...evaluation.copies import earlier_models, remaining_copies
from ...evaluation.judging import EXACT
from ...evaluation.own_models import check_delivered, retrains_itself
from ...evaluation.provenance import assumptions, current_start, doubts_about
from ...evaluation.quality import compare_quality
from ...evaluation.references import Networks
from ...evaluation.screening import screen
from ...evaluation.start import examine_weights, start_of
from ...recipes import OwnTraining
from ...recipes.machine import machine
from ...recipes.trained import deliver
from ...recipes.trainers import device_for
from ...reporting.labels import label_hider
from ...reporting.receipt import write_receipt
from ...store.files import write_bytes, write_text
from ...store.hashing import file_hashes
from ...store.ledger import LEDGER, Changes, Entry, unsettled
from ...store.receipt import PAGE, RECEIPT, SUMS, Receipt
from ...store.run import FORMAT, SNAPSHOT, Run, now
from .plan import Plan, Result


def finish(plan: Plan, result: Result, answer: Answer, data: DataModule, run: Run) -> None:
    """Nothing here touches the parent, and the run counts only once its manifest says so."""
    parent, outcome = plan.parent, result.outcome
    fields = {"twins": _twins(plan, answer), "changed": outcome.changed, **result.fields}
    fields["start"], findings = parent.run.manifest.start, dict[str, Any]()
    device = device_for(plan.options)
    fields["quality"] = compare_quality(
        plan.before, result.network, data, parent.recipe.metric, device, outcome.exact
    )
    if outcome.exact:
        judged, findings = _examine(plan, result, answer, data)
        fields |= judged
    rows = answer.after.snapshot()
    fields["other_branches"] = other_branches(run, rows)
    saved = deliver(run, parent.recipe, result.network, data, rows)
    if isinstance(parent.recipe, OwnTraining):
        check_delivered(parent.recipe, result.network, run.path, saved.weights, data)
    hashes = file_hashes(run.path, saved.files)
    # A folder stands for its weights, which are its largest file.
    own = [name for name in hashes if Path(name).parts[0] == saved.files[0]]
    model = max(own, key=lambda name: (run.path / name).stat().st_size)
    entry = answer.entry.updated(
        at=run.manifest.started,
        run=str(run.path),
        method=plan.model["class_path"],
        verdict=("exact" if fields["exact"] else "inconclusive") if outcome.exact else None,
        sha256=hashes[model],
    )
    write_bytes(run.path / LEDGER, parent.ledger.plus(entry).text)
    hashes |= file_hashes(run.path, [LEDGER, SNAPSHOT])
    if outcome.exact:
        finished = Run(run.path, run.manifest.updated(**saved.plain(), **fields))
        about = findings | {"model": model, "files": hashes}
        write_receipt(run.path, _receipt(finished, entry, answer, data, about))
        hashes |= file_hashes(run.path, [RECEIPT, PAGE])
        write_text(run.path / SUMS, "".join(f"{h}  {name}\n" for name, h in hashes.items()))
    run.finish(saved, "diverged" if outcome.failure else "done", sha256=hashes, **fields)


def _examine(
    plan: Plan, result: Result, answer: Answer, data: DataModule
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A retrain's fields in the manifest, and those that only its receipt has."""
    recipe, device = plan.parent.recipe, device_for(plan.options)
    opened = recipe.opened_before() | result.opened
    start = current_start(
        plan.parent,
        data_files(opened),
        plan.attest,
        lambda occasion: start_of(recipe, data, plan.before, device, occasion=occasion or None),
    )
    screening = screen([plan.before, result.network], Networks(result.references), data, device)
    # Vestige's own loop gives a network no other rows, so there a finding is one about the data.
    finding = screening.finding if isinstance(recipe, OwnTraining) else None
    remain = answer.after.rows_remain
    doubts = doubts_about(plan.parent, start, opened, finding, remain, plan.attest)
    if not (doubts or recipe.shows_start or retrains_itself(recipe, plan.model)):
        # So far only `fit` was examined, and this model began with `untrained`.
        shown = examine_weights(recipe, data, plan.before, device, plan.attest or recipe.attest)
        doubts = [shown.doubt] if shown.doubt else []
    fields = {
        "start": start,
        "doubts": doubts,
        "exact": not doubts,
        "machine": machine(recipe, plan.options),
    }
    return fields, {
        "assumptions": assumptions(
            recipe, start, [] if doubts else sorted(users_files(opened)), plan.attest
        ),
        "attacks": screening.run,
        "attacks_not_run": screening.skipped,
    }


def _receipt(
    run: Run, entry: Entry, answer: Answer, data: DataModule, about: dict[str, Any]
) -> Receipt:
    manifest, remain = run.manifest, answer.after.rows_remain
    hide = label_hider(data.records)
    lists = {"not_in_training", *["ids"] * isinstance(entry.asked.ids, list)}
    return Receipt(
        format=FORMAT,
        verdict="exact" if manifest.exact else "inconclusive",
        reasons=[doubt.reason for doubt in manifest.doubts] or [EXACT],
        number=len(manifest.requests),
        settles=unsettled(answer.after.requests[:-1]) if manifest.exact else [],
        other_branches={run: hide(names) for run, names in manifest.other_branches.items()},
        request=entry.asked.updated(
            **hide(entry.asked.model_dump(include=lists, exclude_unset=True))
        ),
        people=[person.updated(name=hide(person.name)) for person in entry.people],
        started=manifest.started,
        finished=now(),
        method=manifest.method["class_path"].rpartition(".")[2],
        training_rows=len(data.rows.retain),
        changes=Changes(**hide(entry.changes.plain())).updated(files=entry.changes.files),
        copies=hide(manifest.twins),
        quality=manifest.quality,
        run=str(run.path),
        sha256=about["files"][about["model"]],
        replaces=manifest.lineage[-1].path,
        verify=f"vestige verify {shlex.quote(str(run.path))}",
        remaining_copies=remaining_copies(run, earlier_models(run), data.sources(), entry, remain),
        versions=manifest.versions,
        **about,
    )


def _twins(plan: Plan, answer: Answer) -> dict[str, list[str]]:
    """A copy is named for as long as it stays, though the row that it copies may be long gone."""
    earlier, after = plan.parent.run.manifest.twins, answer.after
    named = is_among(after.then.ids, (copy for copies in earlier.values() for copy in copies))
    staying = set(after.then.ids[after.live & named].tolist())
    kept = {row: [copy for copy in copies if copy in staying] for row, copies in earlier.items()}
    return {row: copies for row, copies in kept.items() if copies} | answer.twins

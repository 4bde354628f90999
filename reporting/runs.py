"""What the commands that make or erase a model print."""

from collections import Counter, defaultdict
from functools import partial

from ..core.errors import listing
from ..evaluation.derived import Derived
from ..evaluation.report import Scored
from ..store.files import read_json
from ..store.ledger import EVENTS, Changes, Person
from ..store.manifest import Cost, Quality, Tuning
from ..store.receipt import PAGE, RECEIPT, Receipt
from ..store.run import PREPROCESSING, Run
from ..store.tables import read_metrics
from .receipt import branch_warning, changes_in_words, summary
from .terminal import say, table
from .wording import (
    SHOWN_NAMES,
    asked,
    counted,
    duplicates_warning,
    figures_of,
    shortfall,
)

UNSETTLED = {"removed": "trained on", "already removed": "asked before"}
# A run whose forget metrics all moved by less than this has done next to nothing.
NEGLIGIBLE = 0.01
STILL_NAMED = 0.1


def print_trained(run: Run) -> None:
    manifest = run.manifest
    length = f" for {manifest.epoch} epochs" if "model" in manifest.recipe else ""
    rows = manifest.data.rows["retain"]
    say(f"Trained{length} on {rows} rows. {_held_out(run)} The run is in {run.path}.")
    _print_tuning(manifest.tuning)
    if manifest.stop_reason:
        say(manifest.stop_reason)
    _print_numbered(run)


def print_adopted(run: Run) -> None:
    manifest, recipe, rows = run.manifest, run.manifest.recipe, run.manifest.data.rows
    stopping = f", {rows['validation']} for validation" if "validation" in rows else ""
    say(
        f"Adopted, with {rows['retain']} training rows{stopping} and {rows['test']} held out. "
        f"{_held_out(run)} If you measured otherwise, the preprocessing differs from yours."
    )
    options = recipe["data"]["init_args"]
    if read := [f"{k} {options[k]}" for k in ("upright", "bits") if options.get(k) is not None]:
        say(f"Images are read with {' and '.join(read)}.")
    if taps := ", ".join(f"{name} ({'+'.join(at)})" for name, at in manifest.taps.items()):
        say(f"Head: {recipe['head'] or 'no single layer'}. Tapped layers: {taps}.")
    else:
        say("The recipe exposes no network, so Retrain and the attacks on outputs apply.")
    if model := recipe.get("model"):
        steps = recipe["trainer"].get("max_steps")
        length = f"{model['epochs']} epochs" if model["epochs"] >= 0 else f"{steps} steps"
        say(
            f"Retrains will minimise cross-entropy for {length} of {model['optimizer']} at rate "
            f"{model['lr']} and batch size {model['batch_size']}. If you trained otherwise, see "
            "--model.*, or give your own code as --recipe."
        )
    _print_numbered(run)
    say(f"The run is in {run.path}.")


def print_unlearned(run: Run, audit_follows: bool = False) -> None:
    if run.manifest.wrecked:
        say(shortfall(run.manifest.quality, run.manifest.method["class_path"]) or "", "")
    if run.manifest.retrained and RECEIPT in run.manifest.sha256:
        _print_receipt(run, Receipt(**read_json(run.path / RECEIPT)))
    else:
        _print_method(run)
        if not audit_follows:
            say("These figures are no verdict. Run `vestige audit` on this folder for one.")


def print_erased(run: Run, found: Derived, deleted: bool) -> None:
    say(*(f"{file.path}  ({file.holds})" for file in found.files))
    entries = partial(counted, one="cache entry", many="cache entries")
    kinds = Counter(entry.path.parent for entry in found.entries)
    say(*(f"{folder}  ({entries(count)})" for folder, count in kinds.items()))
    total = f"{counted(len(found.files), 'file')} and {entries(len(found.entries))}"
    if not (found.files or found.entries):
        say("Vestige has nothing left to delete.")
    elif deleted:
        say(f"Deleted {total}. The record of that is in {run.path / EVENTS}.")
    else:
        say(f"{total} derive from those who were forgotten. Add --yes to delete them.")
    say(f"Other runs and reports were looked for in {', '.join(map(str, found.searched))}.")
    say(*(f"Left alone: {one.path}, {one.holds}." for one in found.left))
    if not run.manifest.exact:
        say(f"The model in {run.path} is no exact retrain, and may itself hold traces of them.")
        say(
            *["Audit it first: no audit can clear it once the model before is gone."]
            * (not deleted)
        )
    for entry in run.ledger().requests[-1:]:
        if entry.asked.rows > entry.asked.erased_rows or entry.changes.returned:
            say("Your data had their rows at the last request. While it does, commands cache them.")
    say("Your data, request files, adopted model and copies elsewhere are yours to delete.")


def _print_receipt(run: Run, receipt: Receipt) -> None:
    manifest = run.manifest
    say(*(f"{line.title + ':':9}{line.text}" for line in summary(receipt)), "")
    say(*receipt.reasons[1:], *_shortfall(run))
    say(asked(receipt.request.updated(not_in_training=[])))
    _print_names(receipt.people, receipt.changes, manifest.exact)
    say(*_quality(receipt.quality))
    for one in receipt.attacks if manifest.reference_seeds else ():
        say(f"The {one.name}: from {one.before:.3f} to {one.after:.3f}.")
    say(*filter(None, [manifest.start and manifest.start.basis]))
    say(f"Training took {_spent(manifest.cost)}.")
    _print_delivered(run, "")
    say(f"The receipt is {run.path / PAGE}.")


def _print_names(people: list[Person], changes: Changes, exact: bool) -> None:
    names = defaultdict(list)
    for person in people:
        names[person.status if exact else UNSETTLED.get(person.status, person.status)].append(
            person.name
        )
    say(*(f"{k.capitalize()}: {listing(some, SHOWN_NAMES)}." for k, some in names.items()))
    if carried := dict.fromkeys(name for person in people for name in person.details):
        say(f"The ledger keeps the request's columns {listing(carried)}.")
    say(*changes_in_words(changes))


def _print_delivered(run: Run, epoch: str) -> None:
    manifest = run.manifest
    if manifest.twins:
        say(duplicates_warning(manifest.twins))
    say(f"The new model{epoch} is {run.path / manifest.files[0]}.")
    if PREPROCESSING in manifest.files:
        say(
            f"Deploy it together with {run.path / PREPROCESSING}. That was fitted on the retained "
            "rows, and replaces the old preprocessing, which holds the forgotten ones."
        )


def _print_method(run: Run) -> None:
    manifest, request = run.manifest, run.manifest.asked
    assert request is not None
    request = request.updated(not_in_training=[])
    say(f"{asked(request)} Earlier requests on this model: {len(manifest.requests) - 1 or 'none'}.")
    for entry in run.ledger().requests[-1:]:
        _print_names(entry.people, entry.changes, exact=False)
        if entry.changes.added.count or entry.changes.gone.count:
            say("Only a retrain takes up rows that have joined or left the data.")
    epochs = [
        e for e in read_metrics(run.path / "metrics.csv") if e["epoch"] in (0, manifest.epoch)
    ]
    rows = [Scored(name="after" if epoch["epoch"] else "before", metrics=epoch) for epoch in epochs]
    if manifest.retrain_levels:
        rows.append(Scored(name="references", metrics=manifest.retrain_levels))
    say("On the monitor rows:", table(request.kind, rows))
    _print_tuning(manifest.tuning)
    if search := manifest.search:
        chosen = " ".join(f"--model.{k} {str(v).lower()}" for k, v in search.options.items())
        say(f"The best of {counted(len(search.trials), 'trial')} was {chosen}.")
    say(f"{manifest.stop_reason} It took {_spent(manifest.cost)}.")
    say(*["An exact retrain would have cost less."] * ((manifest.cost.share_of_retrain or 0) > 1))
    say(*_quality(manifest.quality) * bool(manifest.recipe.get("metric")), *_shortfall(run))
    named = epochs[-1].get("accuracy/forget", 0) if epochs and request.kind == "classes" else 0
    if not manifest.changed:
        say("This run changed nothing: its weights are the original's.")
    elif not manifest.wrecked and named >= STILL_NAMED:
        say(
            f"The model still names the class for {named:.0%} of its rows, so the request is not "
            "met. Use FastRetrain, or another method."
        )
    elif not manifest.wrecked and _barely_moved(epochs, manifest.retrain_levels):
        say("This run hardly moved the forget metrics. Try --tune, or another method.")
    if manifest.other_branches:
        say(branch_warning(manifest.other_branches))
    _print_delivered(run, f", of epoch {manifest.epoch},")


def _quality(quality: dict[str, Quality]) -> list[str]:
    changes = [
        f"{name.replace('_', ' ')} from {one.before:.3f} to {one.after:.3f}"
        for name, one in quality.items()
    ]
    return [f"On the held-out rows: {', '.join(changes)}."] * bool(changes)


def _shortfall(run: Run) -> list[str]:
    """A wreck has been reported already."""
    found = shortfall(run.manifest.quality, run.manifest.method["class_path"])
    return [found] if found and not run.manifest.wrecked else []


def _spent(cost: Cost) -> str:
    share = cost.share_of_retrain
    if share and abs(share - 1) > NEGLIGIBLE:
        part = f"{share:.0%}" if share >= NEGLIGIBLE else "under 1%"
        return f"{cost.seconds:.2f} s, and {part} of a retrain's operations"
    if not share and cost.retrain_seconds:
        return f"{cost.seconds:.2f} s, where a retrain takes about {cost.retrain_seconds:.2f} s"
    return f"{cost.seconds:.2f} s"


def _print_numbered(run: Run) -> None:
    if run.manifest.numbered:
        say(
            "The rows have no ids, so the data must stay as it is. To erase or add rows later, "
            "start from data with ids: --data.id for a table, or else `ids`."
        )


def _held_out(run: Run) -> str:
    manifest = run.manifest
    return f"Held-out {figures_of(manifest.utility or {'accuracy': manifest.test_accuracy or 0})}."


def _print_tuning(tuning: Tuning | None) -> None:
    if tuning:
        chosen = ", ".join(f"{name} {value:.3g}" for name, value in tuning.options.items())
        say(f"The best of {len(tuning.trials)} trials: {chosen}.")


def _barely_moved(epochs: list[dict[str, float]], levels: dict[str, float]) -> bool:
    names = [name for name in ("accuracy/forget", "loss/auc") if epochs and name in epochs[-1]]
    far = [n for n in names if abs(epochs[0][n] - levels.get(n, 0)) > 5 * NEGLIGIBLE]
    return bool(far) and all(abs(epochs[0][n] - epochs[-1][n]) < NEGLIGIBLE for n in far)

"""Check an exact run: its files, its ledger, its rows, and then the training itself."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from ..core.errors import InputError, listing
from ..datamodules.snapshot import LEARNED
from ..evaluation.repeating import as_it_was, signature, threads, train_again
from ..recipes.machine import machine
from ..recipes.trained import Trained
from ..recipes.trainers import placed, placement
from ..store.files import read_json
from ..store.hashing import file_hashes
from ..store.ledger import LEDGER, Ledger
from ..store.receipt import RECEIPT, Receipt
from ..store.run import Run, versions


@dataclass(frozen=True)
class Verification:
    """`unrepeatable` says that this machine cannot tell, which is no match either."""

    result: Literal["match", "mismatch", "unrepeatable"]
    reasons: list[str]


def verify(
    run: Path | str, *, data: dict[str, Any] | None = None, trainer: dict[str, Any] | None = None
) -> Verification:
    """`data` says where the data is now, if it has moved. Nothing is written to the run."""
    opened = Run.open(run)
    manifest = opened.manifest
    if not manifest.retrained or manifest.format == 1:
        raise InputError(
            f"{opened.path} has no receipt to verify: only a retrain writes one. Any other "
            "unlearning is tested by `vestige audit`."
        )
    options = placed(trainer or {})
    if manifest.machine.get("device") == "cpu":
        options = {"accelerator": "cpu"} | options
    if manifest.machine.get("algorithms") == "deterministic":
        options["deterministic"] = "warn"
    if placement(options)[1] > 1:
        raise InputError("verify trains on one device. Leave out --trainer.devices.")
    if problems := _of_files(opened) or _of_ledger(opened):
        return Verification("mismatch", problems)
    if manifest.doubts:
        return Verification("mismatch", [f"It is not exact. {d.reason}" for d in manifest.doubts])
    trained = Trained.open(opened.path, data)
    if problems := _of_rows(trained):
        return Verification("mismatch", problems)
    with threads(int(manifest.machine["threads"])):
        return _of_training(trained, options)


def _of_files(run: Run) -> list[str]:
    manifest = run.manifest
    found = file_hashes(run.path, {*manifest.sha256, *manifest.files, LEDGER, RECEIPT})
    names = sorted({*found, *manifest.sha256})
    if changed := [name for name in names if found.get(name) != manifest.sha256.get(name)]:
        return [f"{run.path / name} is not the file that this run wrote." for name in changed]
    try:
        receipt = Receipt(**read_json(run.path / RECEIPT))
    except (ValueError, TypeError, OSError):
        return [f"{run.path / RECEIPT} is no receipt."]
    changed = [name for name, hashed in receipt.files.items() if found.get(name) != hashed]
    if (receipt.verdict == "exact") != manifest.exact or receipt.sha256 != found.get(receipt.model):
        changed.append("manifest.json")
    return [f"{run.path / name} is not what the receipt describes." for name in changed]


def _of_ledger(run: Run) -> list[str]:
    try:
        ledger = Ledger.read(run.path / LEDGER)
    except InputError as error:
        return [str(error)]
    if [entry.request() for entry in ledger.requests] != run.manifest.requests:
        return [f"The ledger and the manifest in {run.path} list different requests."]
    files = (earlier.path / LEDGER for earlier in run.lineage() if earlier)
    return [
        f"The ledger does not continue {file}."
        for file in files
        if file.exists() and not ledger.text.startswith(file.read_bytes())
    ]


def _of_rows(trained: Trained) -> list[str]:
    now = trained.matching
    learned = now.live & (now.then.splits & LEARNED > 0)
    found = {
        "are gone from the data": learned & ~now.present,
        "belong to someone who was forgotten": learned & now.barred,
        "have changed": learned & (now.altered | now.reassigned),
    }
    return [
        f"Training rows that {how}: {rows.sum():,}, such as "
        f"{listing(now.then.ids[rows][:3])}. Give the data as it was, or verify a later run."
        for how, rows in found.items()
        if rows.any()
    ]


def _of_training(trained: Trained, options: dict[str, Any]) -> Verification:
    manifest, data, recipe = trained.run.manifest, as_it_was(trained), trained.recipe
    try:
        delivered = signature(trained.network(), data)
    except InputError as error:
        return Verification("mismatch", [str(error)])

    def again() -> tuple[str, bool]:
        with TemporaryDirectory() as name:
            folder = Path(name)
            network = train_again(trained, data, options)
            found = file_hashes(folder, recipe.save(network, folder).files)
            same_bytes = all(manifest.sha256.get(file) == found[file] for file in found)
            return signature(recipe.restore(folder, recipe.prepared(data)), data), same_bytes

    first, same_bytes = again()
    rows = f"Training again on the {len(data.rows.retain):,} retained rows"
    if same_bytes:
        return Verification("match", [f"{rows} gave the same file, to the bit."])
    if first == delivered:
        found = "the same weights and outputs" if recipe.shows_start else "the same outputs"
        reason = f"{rows} gave {found}, to the bit. The saved files differ, as pickles may."
        return Verification("match", [reason])

    then = manifest.versions | manifest.machine
    here = versions() | machine(recipe, options)
    other = [f"{k} {here[k]} (was {then[k]})" for k in then if here.get(k, then[k]) != then[k]]
    if other:
        reason = f"{rows} gave another model, which other hardware or libraries do: "
        return Verification(
            "unrepeatable", [f"{reason}{', '.join(other)}. Verify it where it was made."]
        )
    if again()[0] != first:
        reason = (
            f"{rows} gave another model each time, so this training does not repeat to the bit. "
            "Seed all of it from `seed`. On a GPU, retrain with --trainer.deterministic true, or "
            "have your own recipe call torch.use_deterministic_algorithms."
        )
        return Verification("unrepeatable", [reason])
    edited = manifest.start and manifest.start.code != recipe.code_hash()
    cause = "Your training code has changed since." if edited else "Do not rely on its receipt."
    return Verification("mismatch", [f"{rows} gave one model twice, and it is not this. {cause}"])

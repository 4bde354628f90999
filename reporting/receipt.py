"""The receipt: one page, and the same facts as JSON."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import listing
from ..evaluation.copies import OLD_MODEL
from ..store.files import write_json, write_text
from ..store.ledger import Changes
from ..store.receipt import PAGE, RECEIPT, Copy, Receipt
from .page import filled
from .wording import counted, shortfall

# Past this many names the page would be a book, and only the JSON lists them.
MOST_NAMES = 500
DIFFERENCING = (
    "Whoever holds both an old and the new model can learn about a removed record from their "
    "difference."
)


@dataclass(frozen=True)
class Line:
    title: str
    text: str


def write_receipt(folder: Path, receipt: Receipt) -> None:
    write_json(folder / RECEIPT, receipt.model_dump(mode="json"))
    people = receipt.people if len(receipt.people) <= MOST_NAMES else []
    half = (len(people) + 1) // 2 if len(people) > 6 else len(people)
    page = filled(
        "receipt.html",
        receipt=receipt,
        summary=summary(receipt),
        halves=[some for some in (people[:half], people[half:]) if some],
        details=list(dict.fromkeys(name for person in people for name in person.details)),
        changes=changes_in_words(receipt.changes),
        copies=grouped(receipt.remaining_copies),
        differencing=DIFFERENCING,
    )
    write_text(folder / PAGE, page)


def summary(receipt: Receipt) -> list[Line]:
    """All that a reader must know, with no statistics."""
    if receipt.verdict == "exact":
        verdict = "Exact. Nothing in the new model was computed from the removed records."
        if receipt.copies:
            verdict += " But a copy of one or more stays under another id; see below."
        todo = "Deploy the new model, retire the old ones, and delete the copies that remain."
    else:
        verdict = f"Inconclusive. {receipt.reasons[0]}"
        todo = "Do not treat the request as met."
    if receipt.other_branches and receipt.verdict == "exact":
        todo = branch_warning(receipt.other_branches)
    if shortfall(receipt.quality, receipt.method):
        quality = "The new model is worse than the old one. Check it before you deploy it."
        quality += " Retrain follows the recipe in full." * (receipt.method != "Retrain")
        if receipt.method != "Retrain" and any(one.wrecked for one in receipt.quality.values()):
            quality = "The new model is far worse than the old one."
            todo = "Do not deploy this model. Repeat the request with Retrain."
    elif receipt.quality:
        quality = "The new model is about as good as the old one, or better."
    else:
        quality = "The new model's quality could not be measured."
    done = (
        f"On {receipt.finished[:10]} a new model was trained from the start, on the "
        f"{counted(receipt.training_rows, 'record')} that stay."
    )
    titles = "Request", "Done", "Verdict", "Quality", "Next"
    return list(map(Line, titles, (_asked(receipt), done, verdict, quality, todo)))


def branch_warning(branches: dict[str, list[str]]) -> str:
    path, names = max(branches.items(), key=lambda branch: len(branch[1]))
    others = f", and people of {counted(len(branches) - 1, 'other run')}" * (len(branches) > 1)
    return (
        f"This model has learned {listing(names, 3)}, whom {path} forgot{others}. If that request "
        "stands, do not deploy this: start again, with the latest run as --original."
    )


def changes_in_words(changes: Changes) -> list[str]:
    rows = {
        "joined the data": changes.added,
        "left the data without a request": changes.gone,
        "changed": changes.changed,
        "moved to another part of the data, and kept the old split": changes.moved,
    }
    found = [
        f"{counted(some.count, 'row')} {how} ({listing(some.examples)}"
        f"{', …' * (some.count > len(some.examples))})."
        for how, some in rows.items()
        if some.count
    ]
    if changes.reordered:
        found.append("The rows are in another order.")
    if changes.columns:
        found.append(f"These columns have come or gone: {listing(changes.columns)}.")
    if changes.files:
        found.append(f"The data is now in {', '.join(changes.files)}.")
    if changes.returned:
        found.append(
            "Forgotten earlier, yet in the data by name or by row id, and so left out: "
            f"{listing(changes.returned, 20)}."
        )
    return found


def grouped(copies: list[Copy]) -> list[Copy]:
    """A year's models on one line."""
    old = [copy for copy in copies if copy.holds == OLD_MODEL]
    if len(old) <= 2:
        return copies
    holds = f"{len(old)} earlier models, which learned from the rows."
    together = Copy(path=f"{old[0].path} … {Path(old[-1].path).name}", holds=holds)
    return [together if copy is old[0] else copy for copy in copies if copy not in old[1:]]


def _asked(receipt: Receipt) -> str:
    request = receipt.request
    if names := request.class_names:
        return f"Remove the class{'es' * (len(names) > 1)} {listing(names)} from the model."
    if not receipt.people:
        return f"Remove {counted(request.rows, 'record')} from the model."
    kind = ("record",) if request.groups is None else ("person", "people")
    statuses = Counter(person.status for person in receipt.people)
    found = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    text = f"Remove {counted(len(receipt.people), *kind)} from the model"
    text += f": {found}." if receipt.verdict == "exact" else "."
    return text + " Other records of the same people stay." * bool(request.ids and request.people)

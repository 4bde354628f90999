"""What one more request comes to: its rows, each name's status, and the rows that stay."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import InputError, listing
from ..store.ledger import Asked, Entry, Person, Status, unsettled
from .matching import Matching
from .readers.spellings import other_spellings
from .records import Directory, is_among, is_in
from .request import Request
from .snapshot import GONE, LEARNED, TRAIN, UNSEEN, VALIDATION

MOST_COPIES = 10


@dataclass(frozen=True)
class Answer:
    """`after` holds the rows of the next model, and `entry` is its last request.

    Attributes:
        twins: The ids of forgotten rows with exact copies among those, and of the copies.
    """

    after: Matching
    entry: Entry
    twins: dict[str, list[str]]


def resolve(request: Request, now: Matching) -> Request:
    """A name counts as known if the data has it, or had it once."""
    then, way = now.then, "ids" if request.groups is None else "groups"
    forgotten = _earlier(now, way)
    forgotten.update(*other_spellings(forgotten, now.changes.returned, way == "ids").values())
    former = then.former if way == "groups" else ()
    return request.resolved(Directory(then.ids, then.people, now.records.notes, forgotten, former))


def answer(request: Request, now: Matching, anew: bool) -> Answer:
    """For a resolved request. Only a model that is trained `anew` takes up the data's changes."""
    then, records = now.then, now.records
    classes = request.class_indices(records)
    selected = _selected(request, now, classes, anew)
    learned = selected & now.live & (then.splits & LEARNED > 0)
    trained = learned & (then.splits & TRAIN > 0)
    people = _people(request, now, selected, learned, anew)
    if not (anew or trained.any()):
        raise InputError(
            f"The forget set is empty: {listing(request.named or (), 5)} are held out, serve for "
            "validation, joined later or are forgotten already. Retrain records such a request."
        )
    all_trained = now.live & (then.splits & TRAIN > 0)
    request.refuse_all(int((trained & now.kept).sum()), int((all_trained & now.kept).sum()))
    asked = Asked(
        **request.options(),
        kind=request.kind,
        class_names=[records.classes[label] for label in classes],
        rows=int(trained.sum()),
        people=None if then.people is None else len(set(then.people[trained].tolist())),
        training_rows=int(all_trained.sum()),
        validation_rows=int((learned & (then.splits & VALIDATION > 0)).sum()),
        erased_rows=int((trained & (~now.present | now.altered)).sum()),
        not_in_training=[person.name for person in people if person.status != "removed"],
    )
    changes = now.changes.updated(**now.counts(~selected))
    entry = Entry(asked=asked, named=request.named, people=people, changes=changes)
    after = _after(now, entry, selected, anew)
    return Answer(after, entry, _twins(now, after, learned))


def _earlier(now: Matching, way: str) -> set[str]:
    own = (entry for entry in now.requests if entry.way == way)
    return {p.name for entry in own for p in entry.people if p.status != "not found"}


def _selected(request: Request, now: Matching, classes: tuple[int, ...], anew: bool) -> np.ndarray:
    """Every row that the request rules out, whether the model has it or not."""
    then, records, selected = now.then, now.records, np.zeros(len(now.new), bool)
    if request.named is not None and request.groups is None:
        return is_among(then.ids, request.named)
    if request.named is not None:
        assert then.people is not None
        once = (row for name in request.named for row in then.former.get(name, ()))
        return is_among(then.people, request.named) | is_among(then.ids, once)
    # The rows of a class may have been erased first.
    erased = anew and classes and now.changes.gone.count
    if not erased or set(classes) & set(now.rows.removed_classes):
        selected[request.apply(records, now.rows).forget] = True
    of_class = np.flatnonzero(np.isin(records.y, classes))
    selected[of_class] = then.splits[of_class] & LEARNED > 0
    return selected


def _people(
    request: Request, now: Matching, selected: np.ndarray, learned: np.ndarray, anew: bool
) -> list[Person]:
    if request.ids is None and request.groups is None:
        return []
    then, way = now.then, "ids" if request.groups is None else "groups"
    texts, former = (then.ids, {}) if way == "ids" else (then.people, then.former)
    assert texts is not None

    def counts(rows: np.ndarray) -> Counter[str]:
        """By the name that a row has, and by those that it had."""
        ids = set(then.ids[rows].tolist())
        had = [name for name, own in former.items() for row in set(own) if row in ids]
        return Counter(texts[rows].tolist() + had)

    once = selected & ~now.new & (then.left != 0) & (then.splits & LEARNED > 0)
    rows, known = counts(learned), counts(selected)
    before = _earlier(now, way) | set(counts(once))

    # Those whom only an approximate method has met are removed by this retrain.
    since = [now.requests[number - 1] for number in unsettled(now.requests) if anew]
    pending = {p.name for e in since if e.way == way for p in e.people if p.status == "removed"}

    def status(name: str) -> Status:
        if name in rows or name in pending:
            return "removed"
        if name in before:
            return "already removed"
        return "never trained on" if name in known else "not found"

    details = request.details or {}
    return [
        Person(name=name, status=status(name), rows=rows[name], details=details.get(name, {}))
        for name in request.named or ()
    ]


def _after(now: Matching, entry: Entry, selected: np.ndarray, anew: bool) -> Matching:
    then, records, count = now.then, now.records, len(now.records)
    live = (now.kept | now.joining if anew else now.live) & ~selected
    left = np.where(live, 0, np.where(now.live, GONE, then.left)).astype(np.int32)
    leaving = selected & ~now.new & (then.left <= 0)
    left[leaving] = len(now.requests) + 1
    # Only rows that this model learned, as it learned them, can test it.
    splits = np.where(leaving & (~now.live | now.altered), 0, then.splits).astype(np.uint8)
    if entry.asked.groups is not None:
        # A person's other rows resemble theirs, so non-members are people never trained on.
        seen = ((live | now.live) & (then.splits & LEARNED > 0))[:count]
        unseen = np.flatnonzero(splits[:count] & UNSEEN)
        splits[unseen[is_in(records.keys[unseen], records.keys[seen])]] &= ~np.uint8(UNSEEN)
    today = np.where(live[:count], records.contents, 0)
    contents = np.concatenate([today, then.contents[count:] * live[count:]])
    return replace(
        now,
        requests=[*now.requests, entry],
        then=replace(then, contents=contents, splits=splits, left=left),
        new=now.new & ~live,
        barred=now.barred | (selected & now.present),
    )


def _twins(now: Matching, after: Matching, learned: np.ndarray) -> dict[str, list[str]]:
    """Of this request's rows as the model learned them, and of earlier ones still in the data."""
    ids, contents = now.then.ids, now.then.contents.copy()
    earlier = np.flatnonzero(now.present & (now.then.left > 0) & (now.then.splits & LEARNED > 0))
    contents[earlier] = now.records.contents[earlier]
    forgotten = np.union1d(np.flatnonzero(learned), earlier)
    staying = np.flatnonzero(after.live & (after.then.splits & LEARNED > 0))
    copies = defaultdict(list)
    for row in staying[is_in(after.then.contents[staying], contents[forgotten])]:
        copies[after.then.contents[row]].append(str(ids[row]))
    return {
        str(ids[row]): copies[contents[row]][:MOST_COPIES]
        for row in forgotten
        if contents[row] in copies
    }

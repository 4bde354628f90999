"""Was everything in a retrained model computed without the forgotten rows?"""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..core.errors import listing
from ..core.imports import run_around
from ..core.watching import Opened, among, users_files
from ..recipes import Training
from ..recipes.trained import Trained
from ..store.manifest import Doubt, Start
from ..store.run import Run
from .start import READS_DATA, STATED


def current_start(
    parent: Trained, read: Opened, attest: str | None, examine: Callable[[object], Start]
) -> Start:
    """What was found before, where that still holds. `read` are the files of this training."""
    known, recipe = parent.run.manifest.start, parent.recipe
    if known and known.code == recipe.code_hash():
        # Erasing the rows that showed a fault does not mend it.
        firm = known.doubt and known.doubt.answer is None
        if recipe.shows_start and firm:
            return known
        seen = all(known.files.get(name) == stamp for name, stamp in read.items())
        if not recipe.shows_start and (known.files == read if firm else seen and not known.doubt):
            return known
    start = examine(read)
    if recipe.shows_start or start.doubt:
        return start
    if attest:
        # The statement holds for these files until they change.
        basis = start.basis or (f"{STATED} “{attest}”" if read else None)
        return start.updated(files=start.files | read, basis=basis)
    # An older statement covers only the files that were known then, and that the check saw too.
    covered = start.files.keys() & (known or start).files.keys()
    if unseen := sorted(read.keys() - covered):
        reason = (
            f"The training read {listing(unseen, 3)}, which no statement covers. If that holds "
            "nothing of the forgotten rows, say so with --attest 'TEXT'."
        )
        files = {name: start.files[name] for name in covered}
        return start.updated(doubt=Doubt(reason=reason, answer="attest"), basis=None, files=files)
    return start


def doubts_about(
    parent: Trained,
    start: Start,
    opened: Opened,
    finding: str | None,
    rows_remain: bool,
    attest: str | None,
) -> list[Doubt]:
    """`attest` is this request's own statement: an older one cannot speak of new evidence."""
    recipe, found = parent.recipe, [start.doubt] if start.doubt else []
    read = users_files(opened)
    adopted = (run.manifest.source for run in parent.run.lineage(1) or [parent.run] if run)
    models = among(read, [Path(source).resolve() for source in adopted if source])
    folders = filter(None, map(run_around, {Path(name).parent for name in read}))
    runs = [
        folder for folder in folders if Run.at(folder).manifest.root == parent.run.manifest.root
    ]
    if old := [*models, *runs]:
        reason = (
            f"The training read from {listing(old, 3)}, which holds an earlier model. Have it "
            "start from weights that never saw this data."
        )
        found.insert(0, Doubt(reason=reason))
    if finding and not attest:
        reason = (
            f"{finding}, so the recipe seems to get them from elsewhere. If it cannot, and the "
            "held-out rows are merely harder, say how you know with --attest 'TEXT'."
        )
        found.append(Doubt(reason=reason, answer="attest"))
    if recipe.reads_data and rows_remain:
        remedy = (
            "Delete the rows from its files, and repeat this command with a new --out. For that, "
            "its dataset must have had `ids` when it was adopted."
        )
        found.append(Doubt(reason=f"{READS_DATA} {remedy}", answer="erase"))
    return found


def assumptions(
    recipe: Training, start: Start, read: Sequence[str], attest: str | None
) -> list[str]:
    """What `exact` takes as given."""
    found = [
        "The training code read no records other than those that it was given.",
        "The hyperparameters, a fixed number of epochs and the list of classes were chosen "
        "earlier, and are taken as given.",
    ]
    if read and not recipe.reads_data:
        found.append(f"It also read {listing(read, 3)}, taken to hold nothing of those rows.")
    if start.basis:
        found.append(start.basis)
    if attest and attest not in (start.basis or ""):
        found.append(f"{STATED} “{attest}”")
    return found

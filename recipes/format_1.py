"""Format 1 kept no list of rows. Replaying its requests on the unchanged data gives one."""

import numpy as np
from scipy import sparse

from ..core.errors import InputError
from ..core.settings import Spec, import_class, instantiate
from ..datamodules import DataModule, Request
from ..datamodules.records import hash_rows
from ..datamodules.snapshot import Snapshot
from ..store.hashing import digest
from ..store.ledger import Entry, Person
from ..store.migration import DATA_OPTIONS
from ..store.run import Run
from .built_in import through_own_preprocessing


def replayed(run: Run, spec: Spec) -> tuple[DataModule, Snapshot, list[Entry]]:
    """The data before any request, and the snapshot and the ledger that the run would have."""
    fields = import_class(spec["class_path"], DataModule).__dataclass_fields__
    options = {k: v for k, v in DATA_OPTIONS.items() if k in fields} | spec["init_args"]
    data = instantiate({**spec, "init_args": options}, DataModule)
    rows, entries, stored = data.rows, [], run.manifest.data
    if same := is_unchanged(data, run):
        for request in (Request(**options) for options in run.manifest.requests):
            rows = request.apply(data.records, rows)
            asked = request.summary(data.records, rows)
            unused = set(asked.not_in_training)
            people = [
                Person(name=name, status="never trained on" if name in unused else "removed")
                for name in (request.named or [] if request.riskiest is None else [])
            ]
            entries.append(Entry(asked=asked, named=request.named, people=people))
    if not same or rows.fingerprint() != stored.split:
        sources = ", ".join(map(str, data.sources())) or type(data).__name__
        raise InputError(
            f"The data in {sources} is not what {run.path} was made with, and Vestige 0.1 kept no "
            "list of its rows. Give the data as it was for one more request, after which it may "
            "change. Or take out all who were forgotten so far, and train or adopt again."
        )
    return data, Snapshot.of(data.records, rows), entries


def is_unchanged(data: DataModule, run: Run) -> bool:
    """Tables and text were hashed after their preprocessing."""
    if data.first_preprocessing is None:
        return data.fingerprint == run.manifest.data.fingerprint
    own, rows = through_own_preprocessing(data, run), np.arange(len(data.records))
    as_stored = sparse.csr_matrix if sparse.issparse(data.records.x) else np.asarray
    blocks = np.array_split(rows, len(rows) // 2000 + 1)
    hashes = np.concatenate([hash_rows(as_stored(own.inputs(some).numpy())) for some in blocks])
    return digest(digest(data.records.fingerprint, hashes), {}) == run.manifest.data.fingerprint

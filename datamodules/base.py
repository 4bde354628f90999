"""The base of every dataset: decode once, split by id, slice by index."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor, nn

from ..core.errors import InputError, listing
from ..core.inputs import as_batch
from ..core.settings import Settings, class_path
from ..networks import preprocessing_of
from ..networks.identity import identity_of
from ..networks.prefix import sharing
from ..networks.running import device_of
from ..store import cache
from ..store.code import code_digest, modules_of
from ..store.hashing import derive_seed, digest
from .batches import Batch, Loader, Pass
from .preprocessing import Encoder, Preprocessing
from .readers.sources import signature
from .records import TEST, TRAIN, UNSEEN, VALIDATION, Records, is_in
from .request import Request
from .sampling import partition, partition_by_id, sample, sample_by_id
from .split import Split


class Feeder(nn.Module):
    """A network that makes its own inputs from rows."""

    padded = False

    def feed(self, data: "DataModule", rows: np.ndarray) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Question:
    """An option whose default may not be what an adopted model's training did.

    Attributes:
        rows: The rows that it affects.
        answers: The values to try on the model. Empty if the model cannot tell.
        text: Ends a sentence about those rows, and asks the user.
    """

    option: str
    rows: np.ndarray
    answers: tuple
    text: str


class DataModule(Settings, LightningDataModule):
    """A dataset. Subclasses implement `read`, and `sources` if they read files.

    Args:
        test_fraction: Share of the rows to hold out. By default the source's own test split,
            or 0.2 if it has none. Setting it leaves that split unused.
        unseen_fraction: Share to set aside as non-members. By default the test rows serve.
        shadow_fraction: Share to reserve for shadow models. By default the references serve.
        first_rows: Split only this many rows from the start of the training source.
        train_rows: Keep a sample of this many training rows.
        test_rows: Keep a sample of this many test rows.
        stratify: Give each split its exact share of every class, as the public datasets do. A
            row's side then depends on the other rows' labels, even once those are forgotten.
        split_seed: Decides the splits.
    """

    test_fraction: float | None = None
    unseen_fraction: float = 0.0
    shadow_fraction: float = 0.0
    first_rows: int | None = None
    train_rows: int | None = None
    test_rows: int | None = None
    stratify: bool = False
    split_seed: int = 0

    # Whether `read` draws its rows by `split_seed`.
    draws_rows: ClassVar[bool] = False
    # Options that act on batches and leave the decoded arrays as they are.
    batch_options: ClassVar[tuple[str, ...]] = ()
    # For users' own data: how to give held-out rows, which an adopted model cannot do without.
    held_out_option: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        # For a model that makes its own inputs from rows.
        self.feeder: Feeder | None = None
        # Set where `relabelled` has replaced them.
        self.true_labels: np.ndarray | None = None
        # A run's own preprocessing, where the rows before any request may be gone.
        self._layout: Preprocessing | None = None
        self._on_device: dict[torch.device, Tensor | None] = {}
        # Views of this data share these.
        self._fitted: dict[str, Preprocessing | None] = {}
        self._encoders: dict[str, Encoder] = {}

    def check(self) -> None:
        for name in ("test_fraction", "unseen_fraction", "shadow_fraction"):
            self.require(0 <= (getattr(self, name) or 0) < 1, name, "at least 0 and below 1")
        self.require_positive("first_rows", "train_rows", "test_rows")

    def sources(self) -> list[Path]:
        """The files and folders that `read` opens. With none, nothing is cached."""
        return []

    def read(self, folder: Path) -> Records:
        """Decode the sources. Inputs too large for memory can be mapped to `folder / "x.npy"`."""
        raise NotImplementedError

    def transform(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        """Turn stored values into the network's input. A generator asks for augmentation."""
        return x.float()

    def fit_preprocessing(self, rows: np.ndarray) -> Preprocessing | None:
        """Whatever must be learned from training rows. `read` itself must learn nothing."""
        return None

    def load_preprocessing(self, fitted: dict[str, Any]) -> Preprocessing | None:
        return None

    def code(self) -> str:
        """A hash of the code that reads and transforms the rows."""
        return code_digest(modules_of([self]))

    def about_inputs(self) -> str:
        """A sentence for messages about a network that does not fit."""
        names = (
            [slot.name for slot in self.preprocessing.slots if slot] if self.preprocessing else []
        )
        return f" The inputs are {listing(names, 40)}." if names else ""

    def about_classes(self) -> str:
        return f" The classes are {listing(self.records.classes, 30)}; --data.classes changes them."

    def other_preprocessing(self) -> Iterator[tuple[str, "DataModule"]]:
        """The same rows under other common options, to check an adopted model against."""
        return iter(())

    def read_as(self, classes: list[str], fitted: dict[str, Any] | None) -> Self:
        """With the classes, and the inputs, of a run's model, whichever rows have left since."""
        if self.records.classes == classes or "classes" not in self.settings():
            return self
        return replace(self, classes=tuple(classes))  # type: ignore[call-arg]

    def open_questions(self) -> list[Question]:
        return []

    @cached_property
    def records(self) -> Records:
        sources = self.sources()
        if not sources:
            return self.read(Path())
        ignored = {*self.batch_options, *(() if self.draws_rows else DataModule().settings())}
        options = {name: value for name, value in self.settings().items() if name not in ignored}
        key = [self.code(), class_path(type(self)), options, [signature(s) for s in sources]]

        def decode(folder: Path) -> str:
            records = self.read(folder)
            records.save(folder)
            return records.fingerprint

        return Records.load(cache.fetch("data", key, decode, sources))

    @property
    def fingerprint(self) -> str:
        """A hash of the rows, and of the options that decide what a network is fed."""
        options = {name: getattr(self, name) for name in self.batch_options}
        return digest(self.records.fingerprint, options)

    @cached_property
    def rows(self) -> Split:
        return self.split(self.records)

    def split(self, records: Records) -> Split:
        pool, test, unseen = (np.flatnonzero(records.parts == p) for p in (TRAIN, TEST, UNSEEN))
        share = self.test_fraction
        if share is None and len(test) == 0:
            share = 0.2
        shares = [share or 0, self.unseen_fraction, self.shadow_fraction]
        divide, draw = (partition, sample) if self.stratify else (partition_by_id, sample_by_id)
        cut, spare, shadow, train = divide(
            records, pool[: self.first_rows], shares, "split", self.split_seed
        )
        train = draw(records, train, self.train_rows, "train", self.split_seed)
        test = test if share is None else cut
        test = draw(records, test, self.test_rows, "test", self.split_seed)
        if len(train) == 0 or len(test) == 0:
            raise InputError(
                f"The split leaves {len(train)} rows to train on and {len(test)} held out, and "
                "both are needed. Change --data.test_fraction, the other fractions, or "
                "--data.split_seed."
            )
        unseen = spare if len(spare) else unseen if len(unseen) else test
        # A copy of a training row is not a non-member.
        validation = np.flatnonzero(records.parts == VALIDATION)
        seen = records.contents[np.concatenate([train, validation])]
        unseen = unseen[~is_in(records.contents[unseen], seen)]
        return Split(train, test, unseen, shadow, validation=validation)

    def forgetting(self, request: Request | None = None, **options: Any) -> Self:
        """This data with one more request on it, as in `data.forgetting(classes=[3])`."""
        return self.with_rows((request or Request(**options)).apply(self.records, self.rows))

    def training_on(self, rows: np.ndarray) -> Self:
        """This data with other training rows and nothing to forget."""
        return self.with_rows(
            replace(self.rows, train=rows, forget=rows[:0], classes=(), before=None, erased=0)
        )

    def retained_hash(self) -> str:
        return digest(self.records.contents[self.rows.retain])

    def duplicates(self) -> dict[str, list[str]]:
        """The ids of forgotten rows with exact copies in the retain set, and of those copies."""
        records, forget, retain = self.records, self.rows.forget, self.rows.retain
        copies = defaultdict(list)
        for row in retain[is_in(records.contents[retain], records.contents[forget])]:
            copies[records.contents[row]].append(str(records.ids[row]))
        twinned = forget[is_in(records.contents[forget], records.contents[retain])]
        return {str(records.ids[row]): copies[records.contents[row]][:10] for row in twinned}

    def with_rows(self, rows: Split) -> Self:
        """The preprocessing is then fitted anew, on the rows that are retained."""
        other = self._view(rows=rows)
        vars(other).pop("preprocessing", None)
        return other

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        """Fitted on the retained rows, for a network as wide as before any request."""
        fitted, first = self.fitted_on(self.rows.retain), self.first_preprocessing
        return fitted.as_wide_as(first) if fitted and first else None

    @property
    def first_preprocessing(self) -> Preprocessing | None:
        return self._layout or self.fitted_on(self._first_rows)

    def laid_out_as(self, fitted: dict[str, Any] | None) -> Self:
        """Networks of a fixed width get their inputs in the places of this preprocessing."""
        return self._view(_layout=self.load_preprocessing(fitted) if fitted else None)

    def fitted_on(self, rows: np.ndarray) -> Preprocessing | None:
        if (key := digest(rows)) not in self._fitted:
            self._fitted[key] = self.fit_preprocessing(rows)
        return self._fitted[key]

    def with_preprocessing(self, preprocessing: Preprocessing | None) -> Self:
        return self if preprocessing is None else self._view(preprocessing=preprocessing)

    def for_network(self, network: nn.Module) -> Self:
        """This data through the network's own preprocessing, where that is known."""
        if isinstance(network, Feeder):
            return self._view(feeder=network)
        fitted = preprocessing_of(network)
        return self.with_preprocessing(self.load_preprocessing(fitted) if fitted else None)

    def unfed(self) -> Self:
        """The rows as they are stored, and not as some model takes them."""
        return self if self.feeder is None else self._view(feeder=None)

    def relabelled(self, labels: np.ndarray) -> Self:
        return self._view(records=replace(self.records, y=labels), true_labels=self.records.y)

    def example_for(self, network: nn.Module) -> Tensor:
        """Two retained rows, to try the network on."""
        return self.for_network(network).inputs(
            np.resize(self.rows.retain[:2], 2), device_of(network)
        )

    def sharing(self, network: nn.Module) -> AbstractContextManager[None]:
        """Meanwhile, the network's frozen layers run only on rows that no model has run."""
        return sharing(network, lambda: self.example_for(network))

    def key_for(self, network: nn.Module) -> str:
        """A hash of all that decides the network's outputs on these rows."""
        own = self.for_network(network)
        x = own.inputs(np.arange(4) % len(self.records), device_of(network))
        fitted = own.preprocessing and own.preprocessing.fingerprint
        return digest(identity_of(network, x), self.fingerprint, fitted, self.code())

    def _view(self, **changes: Any) -> Self:
        # Read and split once, before the copy, and not once for every view.
        _ = self.rows, self._first_rows
        other = copy.copy(self)
        vars(other).pop("input_shape", None)
        vars(other).update(changes)
        return other

    @cached_property
    def _first_rows(self) -> np.ndarray:
        return self.rows.train

    @property
    def augments(self) -> bool:
        """Whether a row can look different from one epoch to the next."""
        draws = torch.Generator()
        before = draws.get_state()
        self.inputs(self.rows.train[:1], generator=draws)
        return not torch.equal(before, draws.get_state())

    @property
    def num_classes(self) -> int:
        return len(self.records.classes)

    @cached_property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.inputs(np.arange(1)).shape[1:])

    def inputs(
        self,
        rows: np.ndarray,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> Tensor:
        if self.feeder is not None:
            return self.feeder.feed(self.unfed(), rows).to(device)
        if fitted := self.preprocessing:
            if fitted.fingerprint not in self._encoders:
                self._encoders[fitted.fingerprint] = fitted.encoder(self.records)
            x = self._encoders[fitted.fingerprint](self.records.x[rows])
            return self.transform(torch.from_numpy(x).to(device), generator)
        if self.records.x.dtype.names:
            return self.several_inputs(self.records.take(rows)[:, 0]).to(device)
        stored = self._resident(torch.device(device))
        if stored is None:
            return self.transform(torch.from_numpy(self.records.take(rows)).to(device), generator)
        return self.transform(stored[torch.from_numpy(rows).to(device)], generator)

    @property
    def padded(self) -> bool:
        """Whether rows are padded to the longest that they come with, so that fewer are better."""
        return self.feeder is not None and self.feeder.padded

    def several_inputs(self, values: np.ndarray) -> Any:
        """From a structured array, whose fields are named by position or by argument."""
        parts = {name: torch.from_numpy(values[name].copy()) for name in values.dtype.names or ()}
        return as_batch(tuple(parts.values()) if "0" in parts else parts)

    def batch(
        self, rows: Tensor, device: torch.device, generator: torch.Generator | None = None
    ) -> Batch:
        index = rows.numpy()
        y = torch.from_numpy(self.records.y[index])
        forget = torch.from_numpy(self.rows.is_forgotten(index))
        x = self.inputs(index, device, generator)
        return Batch(x, y.to(device), forget.to(device), rows.to(device))

    def in_order(self, rows: np.ndarray, device: torch.device, batch_size: int = 256) -> Loader:
        """Batches of `rows` as they are: no shuffling and no augmentation."""
        return Loader(self, [Pass(rows, batch_size, shuffle=False, augment=False)], device)

    def train_dataloader(self) -> Loader:
        assert self.trainer is not None
        module, device = self.trainer.lightning_module, self.trainer.strategy.root_device
        # Each epoch has its own order, and may have its own rows.
        self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
        if plan := getattr(module, "epoch_loader", None):
            return plan(device)
        # A user's own LightningModule gets its rank's share of the rows.
        ranks, rows = self.trainer.world_size, self.rows.retain
        rows = np.resize(rows, -(-len(rows) // ranks) * ranks)[self.trainer.global_rank :: ranks]
        seed = derive_seed(torch.initial_seed(), self.trainer.current_epoch)
        return Loader(self, [Pass(rows, getattr(module, "batch_size", 64))], device, seed)

    def val_dataloader(self) -> Loader:
        return self._held_out(0)

    def test_dataloader(self) -> Loader:
        return self._held_out(1)

    def monitor_and_audit(self, rows: np.ndarray) -> list[np.ndarray]:
        """The 30% of `rows` that may choose a model, and the 70% that judge it."""
        return partition(self.records, rows, [0.3], "monitor", self.split_seed)

    def held_out(self) -> list[np.ndarray]:
        """The monitor and the audit part of the test and unseen rows, which overlap."""
        return self.monitor_and_audit(np.union1d(self.rows.test, self.rows.unseen))

    def _held_out(self, part: int) -> Loader:
        assert self.trainer is not None
        module, rows = self.trainer.lightning_module, self.held_out()[part]
        data = self.for_network(getattr(module, "network", module))
        return data.in_order(
            np.intersect1d(rows, self.rows.test), self.trainer.strategy.root_device
        )

    def _resident(self, device: torch.device) -> Tensor | None:
        """All inputs on the GPU, if they leave most of it free."""
        if device.type != "cuda":
            return None
        if device not in self._on_device:
            x = self.records.x
            fits = isinstance(x, np.ndarray) and x.nbytes < torch.cuda.mem_get_info(device)[0] / 4
            self._on_device[device] = torch.tensor(x, device=device) if fits else None
        return self._on_device[device]

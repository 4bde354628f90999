"""Amnesiac unlearning (Graves, Nagisetty and Ganesh, AAAI 2021)."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import InputError
from ...datamodules import Batch, DataModule, Pass, Split
from ...networks.running import device_of
from ...store.files import read_tensors
from ...store.hashing import digest, weights_digest
from ..classifier import Optimizer
from ..gradient_unlearner import GradientUnlearner
from ..refitting import as_before
from ..strength import COSINE, LONGER, Dial


class Amnesiac(GradientUnlearner):
    """Gives each forgotten row a wrong label, once, and trains on everything.

    Args:
        updates: The `updates.pt` of a run that was trained with `--log_updates`. The logged steps
            are then subtracted instead, and the epochs repair the model on the retain set.
    """

    epochs: int = 2
    optimizer: Optimizer = "adam"
    updates: Path | None = None

    presets = {"records": {"epochs": 5}}
    dial = Dial(0.002, for_records=0.001, others=COSINE, helps=LONGER)

    def accept(self, data: DataModule) -> None:
        super().accept(data)
        if self.updates:
            log, state = read_tensors(self.updates), self.network.state_dict()
            if (log.get("forget"), log.get("weights")) != (
                digest(data.rows.forget),
                weights_digest(state),
            ):
                raise InputError(
                    f"{self.updates} was logged for another model or request. Repeat the request "
                    "that `vestige train --log_updates` was given."
                )

    def take_over(self) -> None:
        self._logged = [as_before(self.network, self.data)] if self.updates else []
        super().take_over()

    def begin(self) -> None:
        if self.updates:
            # The steps were logged under the original's preprocessing.
            network = self._logged.pop()
            for name, total in read_tensors(self.updates)["sums"].items():
                network.get_parameter(name).data -= total.to(device_of(network))
            self.refit_preprocessing(network)
            self.network.load_state_dict(network.state_dict())
            return
        rows, labels = self.data.rows, torch.tensor(self.data.records.y)
        kept = torch.from_numpy(
            np.setdiff1d(np.arange(self.data.num_classes), rows.removed_classes)
        )
        weights = (kept != labels[rows.forget, None]).float()
        labels[rows.forget] = kept[weights.multinomial(1, generator=self.generator)[:, 0]]
        self.resume_state["labels"] = labels

    def passes(self, rows: Split) -> list[Pass]:
        return [Pass(rows.retain if self.updates else rows.train, self.batch_size)]

    def loss(self, batch: Batch) -> Tensor:
        labels = batch.y if self.updates else self.resumed("labels")[batch.rows]
        return F.cross_entropy(self(batch.x), labels)

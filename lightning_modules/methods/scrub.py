"""SCRUB (Kurmanji, Triantafillou, Hayes and Triantafillou, NeurIPS 2023)."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import InputError
from ...datamodules import Batch, DataModule, Pass, Split
from ...datamodules.eval_sets import eval_set_of
from ...networks.notes import note
from ...store.files import snapshot
from ..gradient_unlearner import GradientUnlearner
from ..losses import divergence
from ..strength import LONGER, Dial


class SCRUB(GradientUnlearner):
    """Moves away from the original's outputs on the forget set, and back on the retain set.

    Args:
        forget_epochs: The first this many epochs open with a pass over the forget set.
        forget_batch_size: Rows per step in that pass.
        gamma: Weight of cross-entropy on the retain set.
        alpha: Weight of distillation on the retain set.
        temperature: Softens both models' outputs.
        rewind: Deliver the epoch whose error on the forget set is nearest to the final model's
            error on held-out rows of the same classes. It looks at monitor rows only.
    """

    epochs: int = 3
    batch_size: int = 256
    weight_decay: float = 5e-4
    milestones: tuple[int, ...] = (3, 5, 9)
    forget_epochs: int = 2
    forget_batch_size: int = 512
    gamma: float = 0.99
    alpha: float = 0.001
    temperature: float = 4.0
    rewind: bool = False

    presets = {"records": {"epochs": 30, "forget_epochs": 30, "forget_batch_size": 64}}
    dial = Dial(0.01, for_records=0.3, helps=LONGER)

    @property
    def unbounded(self) -> bool:
        return self.forget_epochs >= self.epochs and not self.rewind

    def check(self) -> None:
        super().check()
        self.require_positive("forget_batch_size", "temperature")

    def passes(self, rows: Split) -> list[Pass]:
        retain = Pass(rows.retain, self.batch_size)
        if self.current_epoch < self.forget_epochs:
            return [Pass(rows.forget, self.forget_batch_size, "forget"), retain]
        return [retain]

    def loss(self, batch: Batch) -> Tensor:
        logits = self(batch.x)
        distance = self.temperature**2 * divergence(
            self.original_logits(batch), logits, self.temperature
        )
        if batch.phase == "forget":
            return -distance
        return self.gamma * F.cross_entropy(logits, batch.y) + self.alpha * distance

    def accept(self, data: DataModule) -> None:
        super().accept(data)
        if self.rewind:
            eval_set = eval_set_of(data, "monitor")
            self._watched = (
                eval_set.rows[eval_set.forget],
                eval_set.rows[eval_set.unseen_like_forget],
            )
            if min(map(len, self._watched)) == 0:
                raise InputError("The request is too small to spare monitor rows for the rewind.")

    def begin(self) -> None:
        self.resume_state["states"], self.resume_state["errors"] = [], []
        self._remember()

    def end_epoch(self) -> None:
        self._remember()
        if self.rewind and self.current_epoch + 1 == self.trainer.max_epochs:
            epoch = nearest_epoch(self.resume_state["errors"], self._error(self._watched[1]))
            self.resume_state["rewound_to"] = self.trainer.strategy.broadcast(epoch)

    def on_fit_end(self) -> None:
        if "rewound_to" in self.resume_state and not self.diverged:
            self.network.load_state_dict(
                self.resume_state["states"][self.resume_state["rewound_to"]]
            )
            note(self.network, chosen=True)

    def _remember(self) -> None:
        if self.rewind:
            self.resume_state["states"].append(snapshot(self.network.state_dict()))
            self.resume_state["errors"].append(self._error(self._watched[0]))

    def _error(self, rows: np.ndarray) -> float:
        return float(
            (self.logits_of(self.network, rows).argmax(1) != self.data.records.y[rows]).mean()
        )


def nearest_epoch(errors: list[float], reference: float) -> int:
    return int(np.argmin(np.abs(np.array(errors) - reference)))

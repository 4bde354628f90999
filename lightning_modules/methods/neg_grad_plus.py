"""NegGrad+ (Kurmanji, Triantafillou, Hayes and Triantafillou, NeurIPS 2023)."""

from itertools import count

from torch import Tensor
from torch.nn import functional as F

from ...datamodules import Batch
from ..gradient_unlearner import GradientUnlearner
from ..strength import LONGER, Dial


class NegGradPlus(GradientUnlearner):
    """Descends on each retained batch while it ascends on the next forgotten one.

    Args:
        beta: Weight of the retained batch; the forgotten one gets the rest.
    """

    epochs: int = 10
    batch_size: int = 256
    momentum: float = 0.0
    beta: float = 0.99

    presets = {"records": {"beta": 0.62, "batch_size": 64}}
    dial = Dial(0.3, helps=LONGER)
    search = {"lr": (1e-5, 0.3), "beta": (0.5, 0.9999)}

    @property
    def unbounded(self) -> bool:
        return True

    def check(self) -> None:
        super().check()
        self.require(0 <= self.beta <= 1, "beta", "between 0 and 1")

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.forgotten = (
            batch
            for cycle in count()
            for batch in self.loader(
                self.data.rows.forget, self.batch_size, self.current_epoch, cycle
            )
        )

    def loss(self, batch: Batch) -> Tensor:
        retain, forget = (F.cross_entropy(self(b.x), b.y) for b in (batch, next(self.forgotten)))
        return self.beta * retain - (1 - self.beta) * forget

"""The base of the exact methods, which inherit nothing from the original."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lightning.pytorch.callbacks import EarlyStopping

from ..core.errors import InputError, listing
from ..datamodules.base import Feeder
from ..networks.notes import note
from ..networks.running import set_task, task_of
from .gradient_unlearner import GradientUnlearner
from .outcome import Outcome, given_weights
from .refitting import as_before, other_buffers

CHOOSES_NOTHING = (
    "is exact only if the forgotten rows choose nothing, and stopping and tuning look at them. "
    "Leave out --stop, --stopping and --tune; in Python, StopWhenForgotten."
)
BLIND_METRICS = ("accuracy/retain", "accuracy/test", "loss/train", "loss/monitor")


class ExactUnlearner(GradientUnlearner):
    """Trains a new network on the retain set."""

    exact = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.first_weights: Callable[[], Any] = self.untrained

    def start_from_original(self) -> None:
        """The original's weights go before any step, so that no ending can deliver them."""
        for stopper in self.trainer.early_stopping_callbacks:
            if isinstance(stopper, EarlyStopping) and stopper.monitor not in BLIND_METRICS:
                raise InputError(
                    f"{stopper.monitor} may depend on the forgotten rows, so an exact method "
                    f"cannot stop on it. Monitor one of {listing(BLIND_METRICS)}."
                )
        if not self.fresh and (kept := other_buffers(self.network)):
            raise InputError(
                f"No layer resets {listing(kept)}, which may come from the training rows. "
                "Pass fresh=, a function that builds the network."
            )
        self.remember(as_before(self.network, self.data))
        new = self.first_weights()
        same_shape = self.data.for_network(self.teacher).input_shape == self.data.input_shape
        if same_shape and not isinstance(self.network, Feeder):
            self.network.load_state_dict(new.state_dict())
        else:
            # A category has gone with the forgotten rows, and its input with it. Or the model is a
            # recipe's, and holds its preprocessing too.
            set_task(new, task_of(self.network))
            self.network = new
        self._random_start = not given_weights(self.network, self.untrained("another"))
        fitted = self.data.preprocessing
        note(self.network, preprocessing=fitted and fitted.fitted)

    def outcome(self) -> Outcome:
        facts = {"random_start": self._random_start, "rows": self.data.retained_hash()}
        return replace(super().outcome(), **facts)  # type: ignore[arg-type]

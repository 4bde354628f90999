"""Exact unlearning: the yardstick for every other method."""

from dataclasses import replace
from typing import Any

from lightning.pytorch.callbacks import EarlyStopping

from ...core.errors import InputError, listing
from ...networks.notes import note
from ..classifier import Optimizer
from ..outcome import Outcome, given_weights
from ..refitting import as_before, other_buffers
from ..unlearner import GradientUnlearner

CHOOSES_NOTHING = (
    "is exact only if the forgotten rows choose nothing, and stopping and tuning look at them. "
    "Leave out --stop, --stopping and --tune; in Python, StopWhenForgotten."
)
BLIND_METRICS = ("accuracy/retain", "accuracy/test", "loss/train", "loss/monitor")


class Retrain(GradientUnlearner):
    """Trains a new network on the retain set. Commands give it the original's recipe."""

    optimizer: Optimizer = "adam"

    exact = True

    @classmethod
    def defaults(cls, kind: str, recipe: dict[str, Any]) -> dict[str, Any]:
        return recipe

    def start_from_original(self) -> None:
        """The original's weights go before any step, so that no ending can deliver them."""
        for stopper in self.trainer.early_stopping_callbacks:
            if isinstance(stopper, EarlyStopping) and stopper.monitor not in BLIND_METRICS:
                raise InputError(
                    f"{stopper.monitor} may depend on the forgotten rows, so Retrain cannot stop "
                    f"on it. Monitor one of {listing(BLIND_METRICS)}."
                )
        if not self.fresh and (kept := other_buffers(self.network)):
            raise InputError(
                f"No layer resets {listing(kept)}, which may come from the training rows. "
                "Pass fresh=, a function that builds the network."
            )
        self.remember(as_before(self.network, self.data))
        if self.data.for_network(self.teacher).input_shape == self.data.input_shape:
            self.network.load_state_dict(self.untrained().state_dict())
        else:
            # A category has gone with the forgotten rows, and its input with it.
            self.network = self.untrained()
        self._random_start = not given_weights(self.network, self.untrained("another"))
        fitted = self.data.preprocessing
        note(self.network, preprocessing=fitted and fitted.fitted)

    def outcome(self) -> Outcome:
        facts = {"random_start": self._random_start, "rows": self.data.retained_hash()}
        return replace(super().outcome(), **facts)  # type: ignore[arg-type]

"""CF-k and EU-k (Goel et al., arXiv:2201.06640)."""

from collections.abc import Iterator

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...networks.taps import WEIGHTED, running_order
from ..gradient_unlearner import GradientUnlearner
from ..strength import COSINE, LONGER, Dial


class LastLayers(GradientUnlearner):
    """Trains the end of the network on the retain set. All that comes before stays as it is.

    Args:
        k: How many convolutional or linear layers, counted back from the output.
        reinitialise: Start those layers afresh (EU-k), instead of from their weights (CF-k).
    """

    epochs: int = 2
    momentum: float = 0.0
    k: int = 2
    reinitialise: bool = True

    blind = True
    presets = {"records": {"epochs": 10}}
    dial = Dial(0.15, others=COSINE, helps=LONGER, repairs=True)
    needs_untrained = True

    def check(self) -> None:
        super().check()
        self.require_positive("k")

    def prepare(self) -> None:
        order = running_order(self.network, self.example(self.data))
        weighted = [name for name, layer in order.items() if isinstance(layer, WEIGHTED)]
        self.restarted = weighted[-self.k :]
        free = list(order.values())[list(order).index(self.restarted[0]) :]
        moving = {id(weight) for layer in free for weight in _own_weights(layer)}
        self.frozen = [weight for weight in self.trainable().values() if id(weight) not in moving]
        self.still = [
            m for m in self.network.modules() if isinstance(m, _BatchNorm) and m not in free
        ]
        for weight in self.frozen:
            weight.requires_grad_(False)

    def begin(self) -> None:
        if self.reinitialise:
            self.reinitialise_layers(self.restarted)

    def set_modes(self) -> None:
        super().set_modes()
        for layer in self.still:
            layer.eval()

    def on_fit_end(self) -> None:
        for weight in self.frozen:
            weight.requires_grad_()


def _own_weights(layer: nn.Module) -> Iterator[nn.Parameter]:
    # A parametrised layer keeps its weights in a child.
    return layer.parameters(recurse=isinstance(layer, WEIGHTED))

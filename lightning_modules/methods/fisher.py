"""Fisher forgetting (Golatkar, Achille and Soatto, CVPR 2020)."""

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from ...datamodules.sampling import sample
from ..gradients import add_across_ranks, own_batches
from ..one_shot import OneShotUnlearner

# Per-sample gradients are made this many values at a time.
GRADIENT_VALUES = 2**23
# A class this unlikely adds far less to the information than the caps below can see.
NEGLIGIBLE = 1e-6


class Fisher(OneShotUnlearner):
    """Adds noise to the weights, most where the retain set depends on them least.

    Args:
        alpha: Scales the variance of the noise.
        rows: How many retained rows estimate the Fisher information; null takes them all.
    """

    alpha: float = 5e-07
    rows: int | None = 1000

    search = {"alpha": (1e-9, 1e-4)}
    needs_head = True

    def check(self) -> None:
        self.require_positive("alpha", "rows")

    def edit(self) -> None:
        rows = sample(self.data.records, self.data.rows.retain, self.rows, self.seed_for("fisher"))
        totals = {name: p.new_zeros(p.shape) for name, p in self.trainable().items()}
        for batch in own_batches(self, self.data.in_order(rows, self.device, 64)):
            add_information(self.network, batch.x, totals)
        add_across_ranks(self, totals.values())
        forgotten = list(self.data.rows.classes)
        for name, weight in self.trainable().items():
            in_head = any(weight is p for p in self.head_layer.parameters())
            spread = variance(totals[name] / len(rows), self.alpha, forgotten if in_head else None)
            if in_head:
                weight.data[forgotten] = 0
            weight.data += spread.sqrt() * self.noise_like(weight)


@torch.no_grad()
def add_information(network: nn.Module, x: Tensor, totals: dict[str, Tensor]) -> None:
    """Add Σ over rows and classes of p · (∂ ln p / ∂θ)² to `totals`."""
    parameters = {name: p.detach() for name, p in network.named_parameters() if name in totals}

    def log_probability(parameters: dict[str, Tensor], row: Tensor, label: Tensor) -> Tensor:
        logits = functional_call(network, parameters, row[None])
        return logits.log_softmax(1)[0].gather(0, label[None])[0]

    p = network(x).softmax(1)
    size = max(1, GRADIENT_VALUES // sum(total.numel() for total in totals.values()))
    for pairs in (p > NEGLIGIBLE).nonzero().split(size):
        row, label = pairs.unbind(1)
        gradients = vmap(grad(log_probability), (None, 0, 0))(parameters, x[row], label)
        for name, total in totals.items():
            total += torch.tensordot(p[row, label], gradients[name].square(), 1)


def variance(information: Tensor, alpha: float, forgotten: list[int] | None) -> Tensor:
    """The noise for one tensor. `forgotten` is None outside the head."""
    v = alpha * (1 / (information + 1e-8)).clamp(max=1000 if forgotten is None else 100)
    if v.ndim > 1:
        v = v.mean(1, keepdim=True).expand_as(v).clone()
    if forgotten is not None:
        v[forgotten] = 1e-4
    return v * 10 if forgotten is not None or v.ndim == 1 else v

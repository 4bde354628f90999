"""Fisher forgetting (Golatkar, Achille and Soatto, CVPR 2020)."""

import warnings

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from ...core.errors import InputError
from ...datamodules import DataModule
from ...datamodules.sampling import sample
from ...networks.running import copy_of, forward, task_of
from ...networks.taps import plain_weight
from ..gradients import add_across_ranks, own_batches
from ..one_shot import OneShotUnlearner
from ..strength import Dial

# Per-sample gradients are made this many values at a time.
GRADIENT_VALUES = 2**23
# A class this unlikely adds far less to the information than the caps below can see.
NEGLIGIBLE = 1e-6


class Fisher(OneShotUnlearner):
    """Adds noise to the weights, most where the retain set depends on them least.

    Args:
        alpha: Scales the variance of the noise. By default, the most that quality allows.
        rows: How many retained rows estimate the Fisher information; null takes them all.
    """

    alpha: float | None = None
    rows: int | None = 1000

    blind = True
    dial = Dial(5e-07, option="alpha")
    search = {"alpha": (1e-9, 1e-4)}
    needs_head = True

    def check(self) -> None:
        self.require_positive("alpha", "rows")

    def accept(self, data: DataModule) -> None:
        super().accept(data)
        if data.rows.classes and plain_weight(self.head_layer) is None:
            raise InputError(
                "Fisher zeroes a class's weights in the head, which are computed from others "
                "here. Choose another method."
            )

    def information(self) -> dict[str, Tensor]:
        rows = sample(self.data.records, self.data.rows.retain, self.rows, self.seed_for("fisher"))
        totals = {name: p.new_zeros(p.shape) for name, p in self.trainable().items()}
        for batch in own_batches(self, self.data.in_order(rows, self.device, 64)):
            add_information(self.network, batch.x, totals)
        add_across_ranks(self, totals.values())
        return {name: total / len(rows) for name, total in totals.items()}

    def edit(self) -> None:
        assert self.alpha is not None
        information = self.once("information", self.information)
        forgotten = list(self.data.rows.classes)
        for name, weight in self.trainable().items():
            in_head = any(weight is p for p in self.head_layer.parameters())
            spread = variance(information[name], self.alpha, forgotten if in_head else None)
            if in_head:
                weight.data[forgotten] = 0
            weight.data += spread.sqrt() * self.noise_like(weight)


@torch.no_grad()
def add_information(network: nn.Module, x: Tensor, totals: dict[str, Tensor]) -> None:
    """Add Σ over rows and classes of p · (∂ ln p / ∂θ)² to `totals`."""
    p = forward(network, x).softmax(1)
    size = max(1, GRADIENT_VALUES // sum(total.numel() for total in totals.values()))
    # vmap has no rule for recurrent layers, and cannot follow a `forward` that branches on data.
    ways = [_all_at_once, _one_by_one] if isinstance(x, Tensor) else [_one_by_one]
    for pairs in (p > NEGLIGIBLE).nonzero().split(size):
        row, label = pairs.unbind(1)
        try:
            gradients = ways[0](network, list(totals), x[row], label)
        except RuntimeError:
            ways = ways[-1:]
            gradients = ways[0](network, list(totals), x[row], label)
        for name, total in totals.items():
            total += torch.tensordot(p[row, label].to(total), gradients[name].square(), 1)


def _all_at_once(network: nn.Module, names: list[str], x: Tensor, y: Tensor) -> dict[str, Tensor]:
    task, parameters = task_of(network), {n: network.get_parameter(n).detach() for n in names}

    def log_probability(parameters: dict[str, Tensor], row: Tensor, label: Tensor) -> Tensor:
        logits = task.logits(functional_call(trial, parameters, row[None]))
        return logits.log_softmax(1)[0].gather(0, label[None])[0]

    # Layers that keep a computed weight would be left holding vmap's own tensors.
    computed = any(isinstance(vars(m).get("weight"), Tensor) for m in network.modules())
    trial = copy_of(network) if computed else network
    x = x.to(parameters[names[0]].dtype) if x.is_floating_point() else x
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        return vmap(grad(log_probability), (None, 0, 0))(parameters, x, y)


@torch.enable_grad()
def _one_by_one(network: nn.Module, names: list[str], x: Tensor, y: Tensor) -> dict[str, Tensor]:
    parameters = [network.get_parameter(name) for name in names]
    log_p = (forward(network, x[k : k + 1]).log_softmax(1)[0, y[k]] for k in range(len(y)))
    each = [torch.autograd.grad(value, parameters, materialize_grads=True) for value in log_p]
    return dict(zip(names, map(torch.stack, zip(*each, strict=True)), strict=True))


def variance(information: Tensor, alpha: float, forgotten: list[int] | None) -> Tensor:
    """The noise for one tensor. `forgotten` is None outside the head."""
    v = alpha * (1 / (information + 1e-8)).clamp(max=1000 if forgotten is None else 100)
    if v.ndim > 1:
        v = v.mean(1, keepdim=True).expand_as(v).clone()
    if forgotten:
        v[forgotten] = 1e-4
    return v * 10 if forgotten is not None or v.ndim == 1 else v

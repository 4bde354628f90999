"""An optimiser that needs few steps and no tuning, since each step is a share of its weights."""

import math
from collections import defaultdict
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..datamodules import DataModule, Pass, Split
from ..networks.running import call, device_of, evaluating
from ..networks.taps import INPUT, find_head, hooked, weighted_layers
from .classifier import Optimizer
from .cost import row_flops
from .gradient_unlearner import GradientUnlearner
from .outcome import given_weights

USUAL_SWEEPS = 5.0
# Augmentation pays only in a long run, so this many of the last sweeps go without.
PLAIN_SWEEPS = 4
MOMENTUM = 0.8
SECOND_MOMENT = 0.99
ITERATIONS = 4
# Orthogonalising may add this share to the cost of a step.
OVERHEAD = 0.1
# A first layer must grow the more, the further its inputs fall below this size, as TF-IDF does.
SMALL_INPUTS = 0.25
# Pretrained weights take steps this much smaller.
GENTLY = 1 / 30


class QuickUnlearner(GradientUnlearner):
    """Trains on the retain set, with steps that fall steadily to 0.

    A hidden layer moves along its orthogonalised momentum, as in Muon (Jordan et al., 2024), where
    that is cheap: in convolutions and small transformers, but seldom in dense networks.

    Args:
        sweeps: Passes over the retain set in all; the epochs only divide them. By default a share
            of the recipe's, or 5 if the recipe does not say.
        batch_size: By default the recipe's, or 64.
        stride: An orthogonalised layer's first step, as a share of its size.
        pace: The learning rate of any other matrix, as a share of its typical entry.
        lr: The learning rate of biases and scales.
    """

    epochs: int = 3
    batch_size: int | None = None  # type: ignore[assignment]
    optimizer: Optimizer = "adam"
    lr: float = 0.02
    sweeps: float | None = None
    stride: float = 0.06
    pace: float = 0.1

    # The share of the recipe's sweeps that it takes, and the fewest.
    budget: ClassVar[tuple[float, float]] = (0.27, 0)
    # With fewer steps it falls well short, so it takes these unless the recipe itself takes fewer.
    least_steps: ClassVar[int] = 150
    repeatable_step = True
    needs_untrained = True

    def __post_init__(self) -> None:
        super().__post_init__()
        (share, fewest), outline = self.budget, self.outline
        if self.sweeps is None:
            self.sweeps = max(round(share * outline.sweeps, 3), fewest) if outline else USUAL_SWEEPS
        if self.batch_size is None:
            self.batch_size = outline.batch_size if outline else 64

    def check(self) -> None:
        super().check()
        self.require_positive("sweeps", "stride", "pace")

    def accept(self, data: DataModule) -> None:
        super().accept(data)
        if self.outline and self.sweeps and not self.was_given("sweeps"):
            enough = round(self.least_steps * self._batch / len(data.rows.retain), 3)
            self.sweeps = max(self.sweeps, min(enough, self.outline.sweeps))

    def prepare(self) -> None:
        self.given = given_weights(self.untrained(), self.untrained("another"))
        x = self.example(self.data)
        order = list(weighted_layers(self.network, x))
        head = find_head(self.network, x, self.head) or order[-1]
        # Its classes may be another task's, so a head that came with the weights must move freely.
        self.given.discard(f"{head}.weight")
        self.boosts = {f"{order[0]}.weight": max(1, SMALL_INPUTS / self._input_size(order[0]))}
        layers = [self.network.get_submodule(head)]
        layers += [
            m for m in self.network.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag)
        ]
        apart = {id(weight) for layer in layers for weight in layer.parameters()}
        matrices = {
            name: weight
            for name, weight in self.trainable().items()
            if is_matrix(weight) and name.endswith("weight")
            if name not in self.given and id(weight) not in apart
        }
        left = OVERHEAD * self._batch * row_flops(self.network, self.data, self._batch)
        self.hidden: dict[str, nn.Parameter] = {}
        for name in sorted(matrices, key=lambda name: orthogonalising_flops(matrices[name])):
            if (left := left - orthogonalising_flops(matrices[name])) >= 0:
                self.hidden[name] = matrices[name]

    def begin(self) -> None:
        self.resume_state["steps"] = 0
        for name, weight in self.hidden.items():
            self.resume_state[f"momentum/{name}"] = torch.zeros_like(weight)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups, new = defaultdict(list), self.untrained()
        for name, weight in self.trainable().items():
            groups[self._first_rate(name, new.get_parameter(name))].append(weight)
        options: dict[str, Any] = (
            {} if self.optimizer == "sgd" else {"betas": (MOMENTUM, SECOND_MOMENT)}
        )
        return self.optimizer_of(
            [{"params": some, "first_lr": rate, **options} for rate, some in groups.items()]
        )

    def set_rate(self) -> None:
        share = self._left() * (self.rate(self.current_epoch) / self.lr if self.lr else 1)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = share * group["first_lr"]

    def passes(self, rows: Split) -> list[Pass]:
        assert self.sweeps is not None
        sweep = len(rows.retain)
        total = max(round(self.sweeps * sweep), 2 * self.epochs)
        ends = np.linspace(0, total, max(self.epochs, 1) + 1).round().astype(int)
        self._steps = sum(self.steps_for(math.ceil(n / self._batch)) for n in np.diff(ends))
        walks = []
        for start, end in zip(
            ends[self.current_epoch :][:1], ends[self.current_epoch + 1 :][:1], strict=False
        ):
            orders = [
                np.random.default_rng(self.seed_for(k)).permutation(rows.retain)
                for k in range(start // sweep, end // sweep + 1)
            ]
            own = np.concatenate(orders)[start % sweep :][: end - start]
            augmented = max(total - PLAIN_SWEEPS * sweep - start, 0) // self._batch * self._batch
            for some, augment in zip(np.split(own, [augmented]), (True, False), strict=True):
                walks += [Pass(some, self._batch, shuffle=False, augment=augment)] * bool(len(some))
        return walks

    @torch.no_grad()
    def after_step(self) -> None:
        for name, weight in self.hidden.items():
            if (gradient := weight.grad) is not None:
                gradient.add_(weight, alpha=self.weight_decay)
                momentum = self.resumed(f"momentum/{name}").mul_(MOMENTUM).add_(gradient)
                direction = orthogonalised(gradient.add(momentum, alpha=MOMENTUM).flatten(1))
                step = resize(direction, self.stride * self._left() * weight.norm())
                weight.sub_(step.reshape(weight.shape))
        self.resume_state["steps"] += 1
        self.set_rate()

    @property
    def _batch(self) -> int:
        assert self.batch_size is not None
        return self.batch_size

    def _first_rate(self, name: str, new: Tensor) -> float:
        if name in self.hidden:
            # `after_step` moves it. In the optimiser, its gradient is unscaled and clipped too.
            return 0.0
        if not is_matrix(new):
            return self.lr * (GENTLY if self.given else 1)
        rate = self.pace * size_of(new)
        return rate * (GENTLY if name in self.given else self.boosts.get(name, 1))

    def _input_size(self, layer: str) -> float:
        x, seen = self.data.inputs(self.data.rows.retain[:64], device_of(self.network)), []
        with (
            evaluating(self.network),
            torch.no_grad(),
            hooked(self.network, [layer + INPUT], lambda *tap: seen.append(size_of(tap[2]))),
        ):
            call(self.network, x)
        return seen[0] or SMALL_INPUTS

    def _left(self) -> float:
        return max(0, 1 - self.resume_state["steps"] / self._steps)


def is_matrix(weight: Tensor) -> bool:
    """A step relative to a weight of zeros would be none."""
    return weight.squeeze().ndim > 1 and bool(weight.any())


def size_of(values: Tensor) -> float:
    """The root mean square."""
    return float(values.detach().float().square().mean().sqrt())


def resize(weight: Tensor, size: Tensor) -> Tensor:
    return weight.mul_(size / weight.norm().clamp(min=1e-12))


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1 (Newton–Schulz)."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def orthogonalising_flops(weight: Tensor) -> int:
    short, long = sorted(weight.flatten(1).shape)
    return ITERATIONS * 2 * short**2 * (2 * long + short)

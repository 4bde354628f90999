"""Few-shot label unlearning (Gu, Tae, Fan and Chan, ICLR 2026): the Mirage paper's "Target"."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...datamodules import Batch, Pass, Split
from ...datamodules.sampling import per_class
from ...networks.running import forward
from ..classifier import work_on
from ..gradient_unlearner import GradientUnlearner
from ..strength import Dial

CHUNK = 32


class ManifoldMixup(GradientUnlearner):
    """Ascends on mixtures of a few forgotten embeddings, then recovers on a few retained ones.

    Gradients reach the encoders as in the authors' code, which is not by the chain rule.

    Args:
        forget_rows: Rows of each forgotten class.
        retain_rows: Rows of each retained class.
    """

    epochs: int = 60
    batch_size: int = 32
    weight_decay: float = 5e-4
    forget_rows: int = 40
    retain_rows: int = 3

    kinds = ("classes",)
    dial = Dial(0.0003, others={"epochs": 8})
    search = {"lr": (1e-8, 1e-3)}
    needs_head = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.automatic_optimization = False

    @property
    def unbounded(self) -> bool:
        return True

    def check(self) -> None:
        super().check()
        self.require_positive("forget_rows", "retain_rows")

    def passes(self, rows: Split) -> list[Pass]:
        records = self.data.records
        forget = per_class(records, rows.forget, self.forget_rows, self.seed_for())
        retain = per_class(records, rows.retain, self.retain_rows, self.seed_for())
        each = [
            Pass(forget[records.y[forget] == c], self.batch_size, "forget") for c in rows.classes
        ]
        return [*each, Pass(retain, self.batch_size)]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        # The data is tiny, so every rank does all of it.
        self._sharding = False
        # These gradients bypass Lightning's loss scaling, so they are taken in full precision.
        with torch.autocast(self.device.type, enabled=False), self.counting(work_on(batch)):
            return self.mix(batch)

    def mix(self, batch: Batch) -> Tensor:
        embeddings, top = self.bottom_and_top(batch.x)
        if batch.phase == "forget":
            loss, returned = self.ascend(embeddings.detach(), batch.y[0], top)
        else:
            loss, returned = self.recover(embeddings.detach(), batch.y, top)
        bottom = [p for p in self.trainable().values() if all(p is not q for q in top.parameters())]
        if bottom:
            gradients = torch.autograd.grad(embeddings, bottom, returned, materialize_grads=True)
            self.step(bottom, gradients)
        return loss

    def ascend(self, embeddings: Tensor, label: Tensor, top: nn.Module) -> tuple[Tensor, Tensor]:
        parameters = [p for p in top.parameters() if p.requires_grad]
        running = [torch.zeros_like(p) for p in parameters]
        slopes = []
        loss = embeddings.new_zeros(())
        for chunk in mixtures(embeddings).split(CHUNK):
            chunk = chunk.detach().requires_grad_()
            loss = -F.cross_entropy(forward(top, chunk), label.expand(len(chunk)))
            slope, *gradients = torch.autograd.grad(loss, [chunk, *parameters])
            # The top's gradient is cleared once per batch, not once per chunk.
            running = [total + g for total, g in zip(running, gradients, strict=True)]
            self.step(parameters, running)
            slopes.append(slope)
        returned = torch.zeros_like(embeddings)
        for row, block in enumerate(torch.cat(slopes).chunk(len(embeddings))):
            returned[row] = block.mean(0)
        return loss.detach(), returned

    def recover(self, embeddings: Tensor, y: Tensor, top: nn.Module) -> tuple[Tensor, Tensor]:
        # Sorting by class, once with ties broken at random, pairs rows within their class.
        noise, share = torch.rand(2, len(y), generator=self.generator).to(self.device)
        partner = torch.empty_like(y).index_put(
            (y.argsort(stable=True),), (y + noise / 2).argsort()
        )
        mixed = torch.lerp(embeddings[partner], embeddings, share[:, None].to(embeddings))
        loss = F.cross_entropy(forward(top, mixed.requires_grad_()), y)
        parameters = [p for p in top.parameters() if p.requires_grad]
        slope, *gradients = torch.autograd.grad(loss, [mixed, *parameters])
        self.step(parameters, gradients)
        return loss.detach(), slope

    def step(self, parameters: list[nn.Parameter], gradients: Sequence[Tensor]) -> None:
        """An optimiser skips parameters without a gradient, so one serves top and bottoms."""
        optimizer = self.trainer.optimizers[0]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        self.on_before_optimizer_step(optimizer)
        optimizer.step()
        optimizer.zero_grad()


def mixtures(embeddings: Tensor) -> Tensor:
    """λ·eᵢ + (1 − λ)·eⱼ for each pair i < j, and λ = 0.25, 0.5, 0.75. A lone row stays itself."""
    if len(embeddings) == 1:
        return embeddings
    first, second = embeddings[torch.triu_indices(len(embeddings), len(embeddings), 1)][:, :, None]
    return torch.lerp(second, first, embeddings.new_tensor([[0.25], [0.5], [0.75]])).flatten(0, 1)

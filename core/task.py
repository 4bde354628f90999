"""From whatever a model returns to one logit for each class.

Losses, predictions and margins all start from those logits. A binary model's one logit `z`
becomes `[0, z]`, whose softmax is its sigmoid and whose cross-entropy is its binary one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from .errors import InputError

# For a class that a model gives no chance, or has never heard of.
LOWEST_LOGIT = -30.0
Activation = Literal["softmax", "sigmoid", "log_sigmoid"]


@dataclass(frozen=True)
class Task:
    """How to read a model's output.

    Attributes:
        part: The key or position of the scores, in an output that holds several things.
        activation: What the model has already applied to its logits. A log-softmax does no harm.
        evaluation_only: It applies that in eval mode alone.
        training_part: `part` in train mode, where the model returns more there.
        known: For a model with outputs for only some of the classes: whether it has each.
    """

    part: str | int | None = None
    activation: Activation | None = None
    known: tuple[bool, ...] | None = None
    evaluation_only: bool = False
    training_part: str | int | None = None

    def in_training(self) -> "Task":
        part = self.part if self.training_part is None else self.training_part
        return Task(part, None if self.evaluation_only else self.activation, self.known)

    def scores(self, output: Any) -> Tensor:
        """The model's own scores, a row each."""
        if not isinstance(output, Tensor):
            parts = tensors_in(output)
            output = parts[self.part if self.part in parts else next(iter(parts))]
        return output.flatten(1) if output.ndim > 1 else output[:, None]

    def logits(self, output: Any) -> Tensor:
        z = self.scores(output)
        z = z if z.dtype == torch.float64 else z.float()
        if self.activation == "softmax":
            z = z.clamp(min=torch.finfo(torch.float32).tiny).log()
        elif self.activation:
            z = (z.exp() if self.activation == "log_sigmoid" else z).logit(eps=1e-7)
        if z.shape[1] == 1 and (self.known is None or sum(self.known) == 2):
            z = torch.cat([torch.zeros_like(z), z], 1)
        if self.known is None:
            return z
        return z.new_full((len(z), len(self.known)), LOWEST_LOGIT).index_copy(
            1, torch.tensor(self.known, device=z.device).nonzero()[:, 0], z
        )


def tensors_in(output: Any) -> dict[str | int, Tensor]:
    """The real-valued tensors of a tuple, a mapping or an object, with any named logits first."""
    if isinstance(output, Tensor):
        return {0: output}
    if isinstance(output, list | tuple):
        parts: Mapping[Any, Any] = dict(enumerate(output))
    else:
        parts = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    found = {
        key: value
        for key, value in parts.items()
        if isinstance(value, Tensor) and value.ndim and value.is_floating_point()
    }
    if not found:
        raise InputError(f"The model returns {type(output).__name__}, which holds no scores.")
    return dict(sorted(found.items(), key=lambda item: item[0] not in ("logits", "logit")))


def part_with_scores(output: Any, classes: int) -> str | int | None:
    """Where in `output` there is a score for each class, or the one score of a binary model."""
    widths = {key: value[0].numel() for key, value in tensors_in(output).items()}
    for wanted in (classes, 1) if classes == 2 else (classes,):
        for key, width in widths.items():
            if width == wanted:
                return None if isinstance(output, Tensor) else key
    raise InputError(
        f"The model must return one logit for each of the {classes} classes"
        f"{', or a single one' * (classes == 2)}, but each row gives "
        f"{' and '.join(map(str, widths.values()))}."
    )


def sums_to_one(scores: Tensor) -> bool:
    slack = max(1e-4, 4 * torch.finfo(scores.dtype).eps)
    whole = (scores.double().sum(1) - 1).abs().max() < slack
    return scores.shape[1] > 1 and bool(scores.min() >= 0 and whole)

"""What every metric shares: its input types, and how it says that it has no value."""

from collections.abc import Callable
from typing import SupportsFloat

import numpy as np
import torch
from numpy.typing import ArrayLike

Array = ArrayLike | torch.Tensor


class Undefined(ValueError):
    """The metric has no value for this input. The message says why."""


def as_numpy(values: Array) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)


def as_matrix(values: Array) -> torch.Tensor:
    """One row of float64 features per example, on their own device if it has float64."""
    matrix = values.detach() if isinstance(values, torch.Tensor) else torch.tensor(as_numpy(values))
    if len(matrix) == 0:
        raise Undefined("there are no rows")
    matrix = (matrix.cpu() if matrix.is_mps else matrix).reshape(len(matrix), -1).double()
    if not matrix.isfinite().all():
        raise Undefined("the features are not finite")
    return matrix


def as_matrices(first: Array, second: Array) -> tuple[torch.Tensor, torch.Tensor]:
    """Both as matrices, on the device of the first."""
    matrix = as_matrix(first)
    return matrix, as_matrix(second).to(matrix.device)


class Metrics(dict[str, float]):
    """Values by name. `absent` gives the reason for each metric that has none."""

    def __init__(self) -> None:
        super().__init__()
        self.absent: dict[str, str] = {}

    def measure(self, name: str, function: Callable[..., SupportsFloat], *args: object) -> None:
        try:
            self[name] = float(function(*args))
        except Undefined as reason:
            self.absent[name] = str(reason)

    def include(self, other: "Metrics") -> "Metrics":
        self.update(other)
        self.absent.update(other.absent)
        return self

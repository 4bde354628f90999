"""Some rows of a dataset, as a torch `Dataset` for the user's own training code."""

from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import Dataset

from ..core.inputs import Inputs

if TYPE_CHECKING:
    from .base import DataModule


class RowSubset(Dataset):
    """Items are `(x, y)`, without augmentation. `ids`, `labels` and `classes` describe them."""

    def __init__(self, data: "DataModule", rows: np.ndarray) -> None:
        self.data, self.rows, records = data, rows, data.records
        self.ids, self.labels, self.classes = records.ids[rows], records.y[rows], records.classes

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: int) -> tuple[Any, int]:
        x = self.data.inputs(self.rows[[at]])[0]
        return x.parts if isinstance(x, Inputs) else x, int(self.labels[at])

    def inputs(self) -> Any:
        """All the items' `x` as one batch."""
        x = self.data.inputs(self.rows)
        return x.parts if isinstance(x, Inputs) else x

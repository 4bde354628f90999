"""scikit-learn's digits, which need no download."""

from pathlib import Path

import numpy as np

from ..base import DataModule
from ..records import Records


class Digits(DataModule):
    """1,797 handwritten digits of 8×8 pixels (Alpaydin and Kaynak, UCI)."""

    test_fraction: float | None = 0.5
    stratify: bool = True

    def read(self, folder: Path) -> Records:
        from sklearn.datasets import load_digits

        digits = load_digits()
        x = (digits.images[:, None] / 16).astype(np.float32)
        return Records.of(x, digits.target, range(10))

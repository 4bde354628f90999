"""The four methods that put the user's own training code behind Vestige."""

from pathlib import Path
from typing import Any, Self

from torch import nn


class Recipe:
    """Subclass this, and give the class as `--recipe`. Its constructor's arguments are options.

    For `Table`, `rows` is a pandas DataFrame of the file's own columns, label included. For other
    data it is a torch `Dataset` of `(x, y)`. If the recipe has the attributes `epochs` and
    `batch_size`, they size `FastRetrain` and price a retrain.

    Attributes:
        validation: During `fit`, the rows that were declared for early stopping, or None.
        suffix: Of the file that `save` writes, where no adopted file shows it.
        padded: Whether `expose` pads rows to the longest, so that it should get few at a time.
        weights_only: Whether `fit` does nothing but train the weights that `untrained` gives.
        reads_data: Whether the training code itself reads every row in the data, so that a
            retrain is exact only once the forgotten ones are gone from there.
    """

    validation: Any = None
    suffix: str = ""
    padded: bool = False
    weights_only: bool = False
    reads_data: bool = False

    def fit(self, rows: Any, seed: int) -> Any:
        """Train from the start on these rows alone, preprocessing too. Return any object."""
        raise NotImplementedError("a recipe must define fit")

    def logits(self, model: Any, rows: Any) -> Any:
        """A row each, of logits, log-probabilities or probabilities. One column if binary."""
        raise NotImplementedError("a recipe must define logits")

    def save(self, model: Any, path: Path) -> None:
        raise NotImplementedError("a recipe must define save")

    def load(self, path: Path) -> Any:
        raise NotImplementedError("a recipe must define load")

    def expose(self, model: Any, rows: Any) -> tuple[nn.Module, Any] | None:
        """Optional: the model's own network, and its inputs for these rows.

        The inputs are a tensor, or a tuple or a dict of them. This adds the probes and the
        approximate methods.
        """
        return None

    def untrained(self, rows: Any, seed: int) -> Any:
        """Optional: the model as `fit` starts from it, with its preprocessing fitted on `rows`."""
        return None

    def class_names(self, model: Any) -> list[str] | None:
        """Optional: the labels in the order of the model's outputs. By default they are sorted."""
        return None

    def disagreements(self, path: Path) -> list[str]:
        """Optional: what in an adopted file shows that it was trained in another way."""
        return []

    def __deepcopy__(self, memo: dict) -> Self:
        # Copies of a model share its recipe.
        return self

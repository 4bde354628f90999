"""How a method's run ended, as far as a verdict must know."""

from dataclasses import asdict, dataclass
from typing import Self

import torch
from torch import nn

from ..networks.notes import note, noted
from ..store.hashing import weights_digest


@dataclass(frozen=True)
class Outcome:
    """The defaults are for a model of which nothing is known.

    Attributes:
        failure: Why the run failed, if it did.
        changed: Whether any weight moved.
        old_statistics: Whether running statistics may still hold forgotten rows.
        exact: Whether the model was trained anew, with nothing chosen by the forgotten rows.
        random_start: Whether all of the weights that it then started from were drawn at random.
        rows: A hash of the rows that it was then trained on.
    """

    failure: str | None = None
    changed: bool = True
    old_statistics: bool = False
    exact: bool = False
    random_start: bool = False
    rows: str = ""

    def note_on(self, network: nn.Module) -> None:
        facts = None if self == Outcome() else [weights_digest(network.state_dict()), asdict(self)]
        note(network, outcome=facts)

    @classmethod
    def of(cls, network: nn.Module) -> Self:
        """What was noted, unless the weights have changed since."""
        facts = noted(network, "outcome")
        return (
            cls(**facts[1]) if facts and facts[0] == weights_digest(network.state_dict()) else cls()
        )


def same_parameters(one: nn.Module, other: nn.Module) -> bool:
    ours, theirs = list(one.parameters()), list(other.parameters())
    return 0 < len(ours) == len(theirs) and all(
        torch.equal(a, b.to(a)) for a, b in zip(ours, theirs, strict=True)
    )


def given_weights(one: nn.Module, other: nn.Module) -> set[str]:
    """The weights that no seed changes much, leaving out those that merely start at a constant."""
    theirs = dict(other.named_parameters())
    return {
        name
        for name, weight in one.named_parameters()
        if weight.ndim > 1 and weight.numel() > 16 and weight.std() > 0
        if name in theirs and weight.shape == theirs[name].shape
        if torch.cosine_similarity(weight.flatten(), theirs[name].flatten().to(weight), 0) > 0.9
    }

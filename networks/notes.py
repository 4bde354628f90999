"""What Vestige knows of a network beyond its weights. Copies of the network keep it."""

from typing import Any

from torch import nn

# Plain values only, so that a pickled network still loads without Vestige.
ATTRIBUTE = "_vestige"


def note(network: nn.Module, **facts: Any) -> None:
    """A fact of None is removed."""
    known = {k: v for k, v in (vars(network).pop(ATTRIBUTE, {}) | facts).items() if v is not None}
    if known:
        vars(network)[ATTRIBUTE] = known


def noted(network: nn.Module, name: str) -> Any:
    return vars(network).get(ATTRIBUTE, {}).get(name)


def preprocessing_of(network: nn.Module) -> dict[str, Any] | None:
    """The content of the network's `preprocessing.json`, if its data needs one."""
    return noted(network, "preprocessing")

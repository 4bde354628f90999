"""Networks that return probabilities. Losses and attacks need logits."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from .taps import evaluating, produces, weighted_layers


def final_activation(network: nn.Module, x: Tensor) -> str | None:
    """`softmax` or `sigmoid` if the network ends in one. Log-probabilities serve as logits."""
    with evaluating(network), torch.no_grad():
        output = network(x)
    if not isinstance(output, Tensor) or output.ndim != 2 or not 0 <= output.min() <= 1:
        return None
    slack = max(1e-4, 4 * torch.finfo(output.dtype).eps)
    if (output.float().sum(1) - 1).abs().max() < slack:
        return "softmax"
    layers = list(weighted_layers(network, x))[-3:] if output.max() <= 1 else []
    linear = any(produces(network, layer, x) for layer in layers)
    squashed = not linear and any(produces(network, layer, x, torch.logit) for layer in layers)
    return "sigmoid" if squashed else None


def return_logits(network: nn.Module, x: Tensor) -> None:
    """Undo a final softmax or sigmoid with a hook, which leaves the state dict as it is."""
    if activation := final_activation(network, x):
        network.register_forward_hook(INVERSES[activation])


def require_logits(network: nn.Module, x: Tensor) -> None:
    """For a network in the user's own script, which is not Vestige's to hook."""
    if activation := final_activation(network, x):
        raise InputError(
            f"{type(network).__name__} ends in a {activation}, and losses and attacks need logits. "
            f"Pass the network without the {activation}."
        )


def _undo_softmax(module: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
    return output.float().clamp(min=torch.finfo(torch.float32).tiny).log()


def _undo_sigmoid(module: nn.Module, inputs: tuple, output: Tensor) -> Tensor:
    return output.float().logit(eps=1e-7)


INVERSES: dict[str, Callable] = {"softmax": _undo_softmax, "sigmoid": _undo_sigmoid}

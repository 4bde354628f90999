"""torchvision's models, sized for the data. Their weights load into the stock classes."""

from collections.abc import Sequence

import torch
from torch import nn
from torchvision import models
from torchvision.models.resnet import BasicBlock, ResNet

from ..core.errors import InputError
from .cnn import image_shape
from .taps import weighted_layers


class ResNet18(ResNet):
    """ResNet-18 (He et al., 2016), untrained.

    Args:
        small_stem: Open with a 3×3 convolution and no pooling, as is usual for 32-pixel images.
    """

    def __init__(
        self, input_shape: Sequence[int], num_classes: int, small_stem: bool = False
    ) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2], num_classes)
        channels = image_shape(input_shape, "ResNet18")[0]
        kernel, stride = (3, 1) if small_stem else (7, 2)
        self.conv1 = nn.Conv2d(channels, 64, kernel, stride, kernel // 2, bias=False)
        nn.init.kaiming_normal_(self.conv1.weight, mode="fan_out", nonlinearity="relu")
        if small_stem:
            self.maxpool = nn.Identity()
        self.tapped_layers = {
            "early": ["layer1"],
            "middle": ["layer2"],
            "penultimate": ["fc:input"],
        }


def torchvision_model(
    input_shape: Sequence[int], num_classes: int, name: str = "resnet18", weights: str | None = None
) -> nn.Module:
    """Any torchvision classifier, with a new head.

    Args:
        name: A name from `torchvision.models.list_models()`.
        weights: Pretrained weights to download, such as DEFAULT. Retrains start from them too.
    """
    channels, height, width = image_shape(input_shape, name)
    if name not in models.list_models(models):
        raise InputError(f"torchvision has no classifier {name!r}. See its list_models().")
    try:
        network = models.get_model(name, weights=weights)
    except (KeyError, OSError) as error:
        raise InputError(f"Cannot get the weights {weights} of {name}: {error}.") from error
    if getattr(network, "aux_logits", False):
        # In train mode these would return a tuple of logits.
        network.aux_logits = False
        for auxiliary in ("aux1", "aux2", "AuxLogits"):
            setattr(network, auxiliary, None)
    try:
        first, *_, last = weighted_layers(network, torch.zeros(2, 3, height, width))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot read {height}×{width} images: {error}.") from error
    stem, head = network.get_submodule(first), network.get_submodule(last)
    if channels == 1:
        stem.weight, stem.in_channels = nn.Parameter(stem.weight.detach().sum(1, keepdim=True)), 1
    if isinstance(head, nn.Linear):
        network.set_submodule(last, nn.Linear(head.in_features, num_classes))
    else:
        network.set_submodule(last, nn.Conv2d(head.in_channels, num_classes, 1))
    return network

"""Architectures, the split into parties, and layer taps for any `nn.Module`."""

from .cnn import SmallCNN
from .frozen import keep_frozen
from .mlp import MLP
from .notes import preprocessing_of
from .parties import Parties
from .running import evaluating
from .six_conv import SixConv
from .taps import Taps, find_taps
from .vision import ResNet18, torchvision_model

__all__ = [
    "MLP",
    "Parties",
    "ResNet18",
    "SixConv",
    "SmallCNN",
    "Taps",
    "evaluating",
    "find_taps",
    "keep_frozen",
    "preprocessing_of",
    "torchvision_model",
]

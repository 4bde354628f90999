"""Architectures, and layer taps for any `nn.Module`."""

from .cnn import SmallCNN
from .mlp import MLP
from .taps import Taps, evaluating, find_taps

__all__ = ["MLP", "SmallCNN", "Taps", "evaluating", "find_taps"]

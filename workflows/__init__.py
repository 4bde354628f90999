"""The jobs behind the commands."""

from .audit import audit
from .train import train
from .unlearn import unlearn

__all__ = ["audit", "train", "unlearn"]

"""The jobs behind the commands."""

from .adopt import adopt
from .audit import audit
from .judge import judge, retrain_references
from .train import train
from .unlearn import unlearn

__all__ = ["adopt", "audit", "judge", "retrain_references", "train", "unlearn"]

"""The jobs behind the commands."""

from .adopt import adopt
from .audit import audit
from .erase import erase
from .judge import judge, retrain_references
from .train import train
from .unlearn import unlearn
from .verify import verify

__all__ = ["adopt", "audit", "erase", "judge", "retrain_references", "train", "unlearn", "verify"]

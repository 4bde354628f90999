"""Pure functions on arrays: attacks, probes, similarity and the verdict."""

from .arrays import Metrics, Undefined
from .forest import ForestAttack
from .panel import Outputs, Panel
from .probes import linear_probe_recovery
from .similarity import linear_cka, separability

__all__ = [
    "ForestAttack",
    "Metrics",
    "Outputs",
    "Panel",
    "Undefined",
    "linear_cka",
    "linear_probe_recovery",
    "separability",
]

"""Pure functions on arrays: attacks, probes, similarity and the verdict."""

from .arrays import Metrics, Undefined
from .eval_set import EvalSet, Outputs
from .forest import ForestAttack
from .probes import linear_probe_recovery
from .similarity import linear_cka, separability

__all__ = [
    "EvalSet",
    "ForestAttack",
    "Metrics",
    "Outputs",
    "Undefined",
    "linear_cka",
    "linear_probe_recovery",
    "separability",
]

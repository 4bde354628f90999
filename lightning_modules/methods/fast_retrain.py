"""Exact unlearning at a fraction of the cost."""

from ..exact import ExactUnlearner
from ..quick import QuickUnlearner


class FastRetrain(QuickUnlearner, ExactUnlearner):
    """Trains a new network on the retain set, in fewer and better steps than its recipe."""

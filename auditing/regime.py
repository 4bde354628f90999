"""The Mirage paper's own reading of its diagnostics. It ignores noise, so it is no verdict."""

from collections.abc import Mapping
from typing import Any

from .criteria import COLLAPSE

TOLERANCE = 0.05
DIAGNOSTICS = ("lpr/value", "cka/", "separability")


def mirage_reading(own: Mapping[str, float], retrain: Mapping[str, float]) -> dict[str, Any]:
    """Equation 7 for each diagnostic, and the regime where there are the figures for one."""
    gaps = {name: own[name] - retrain[name] for name in own if name in retrain}
    within = {k: abs(gap) <= TOLERANCE for k, gap in gaps.items() if k.startswith(DIAGNOSTICS)}
    regime = None
    if {"accuracy/test", "accuracy/forget", "lpr/value"} <= gaps.keys():
        if own["accuracy/test"] < COLLAPSE * retrain["accuracy/test"]:
            regime = "collapse"
        elif gaps["accuracy/forget"] > TOLERANCE:
            regime = "not forgotten"
        elif gaps["lpr/value"] > TOLERANCE:
            regime = "illusion"
        elif min(gaps["accuracy/test"], gaps["lpr/value"]) < -TOLERANCE:
            regime = "collapse"
        else:
            regime = "matches retraining"
    return {"tolerance": TOLERANCE, "within_tolerance": within, "regime": regime}

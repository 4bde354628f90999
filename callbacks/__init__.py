"""Per-epoch audits and stopping rules."""

from ..evaluation.shadows import Shadow
from .gap import StopAtGap
from .membership import MembershipAudit
from .monitor import EpochAudit
from .recording import History
from .representation import RepresentationAudit
from .stopping import StopWhenForgotten
from .trace import TraceAudit
from .updates import LogUpdates

__all__ = [
    "EpochAudit",
    "History",
    "LogUpdates",
    "MembershipAudit",
    "RepresentationAudit",
    "Shadow",
    "StopAtGap",
    "StopWhenForgotten",
    "TraceAudit",
]

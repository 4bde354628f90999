"""The classifier, and one module per unlearning method."""

from .amnesiac import Amnesiac
from .bad_teacher import BadTeacher
from .boundary_expand import BoundaryExpand
from .boundary_shrink import BoundaryShrink
from .classifier import Classifier
from .cola import COLA
from .delete import DELETE
from .fine_tune import FineTune
from .fisher import Fisher
from .l1_sparse import L1Sparse
from .last_layers import LastLayers
from .learner import Learner
from .manifold_mixup import ManifoldMixup
from .mirage import (
    MirageAmnesiac,
    MirageBoundary,
    MirageFineTune,
    MirageFisher,
    MirageSSD,
    MirageTarget,
    MirageUNSIR,
)
from .neg_grad import NegGrad
from .neg_grad_plus import NegGradPlus
from .one_shot import OneShotUnlearner
from .regrow import Regrow
from .retrain import Retrain
from .salun import SalUn
from .scrub import SCRUB
from .sftc import SFTC
from .ssd import SSD
from .svd_projection import SVDProjection
from .unlearner import ForgetSetUnlearner, GradientUnlearner, Unlearner
from .unsir import UNSIR

__all__ = [
    "COLA",
    "DELETE",
    "SCRUB",
    "SFTC",
    "SSD",
    "UNSIR",
    "Amnesiac",
    "BadTeacher",
    "BoundaryExpand",
    "BoundaryShrink",
    "Classifier",
    "FineTune",
    "Fisher",
    "ForgetSetUnlearner",
    "GradientUnlearner",
    "L1Sparse",
    "LastLayers",
    "Learner",
    "ManifoldMixup",
    "MirageAmnesiac",
    "MirageBoundary",
    "MirageFineTune",
    "MirageFisher",
    "MirageSSD",
    "MirageTarget",
    "MirageUNSIR",
    "NegGrad",
    "NegGradPlus",
    "OneShotUnlearner",
    "Regrow",
    "Retrain",
    "SVDProjection",
    "SalUn",
    "Unlearner",
]

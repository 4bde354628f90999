"""The classifier, and one module per unlearning method."""

from .classifier import Classifier
from .gradient_unlearner import ForgetSetUnlearner, GradientUnlearner
from .learner import Learner
from .methods.amnesiac import Amnesiac
from .methods.bad_teacher import BadTeacher
from .methods.boundary_expand import BoundaryExpand
from .methods.boundary_shrink import BoundaryShrink
from .methods.cola import COLA
from .methods.delete import DELETE
from .methods.fast_retrain import FastRetrain
from .methods.fine_tune import FineTune
from .methods.fisher import Fisher
from .methods.l1_sparse import L1Sparse
from .methods.last_layers import LastLayers
from .methods.manifold_mixup import ManifoldMixup
from .methods.neg_grad import NegGrad
from .methods.neg_grad_plus import NegGradPlus
from .methods.regrow import Regrow
from .methods.retrain import Retrain
from .methods.salun import SalUn
from .methods.scrub import SCRUB
from .methods.sftc import SFTC
from .methods.ssd import SSD
from .methods.svd_projection import SVDProjection
from .methods.unsir import UNSIR
from .mirage.descent import (
    MirageAmnesiac,
    MirageBoundary,
    MirageFineTune,
    MirageTarget,
    MirageUNSIR,
)
from .mirage.edits import MirageFisher, MirageSSD
from .one_shot import OneShotUnlearner
from .strength import Dial
from .unlearner import Unlearner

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
    "Dial",
    "FastRetrain",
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

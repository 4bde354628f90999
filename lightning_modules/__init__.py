"""The classifier, and one module per unlearning method."""

from .classifier import Classifier
from .fine_tune import FineTune
from .learner import Learner
from .neg_grad import NegGrad
from .retrain import Retrain
from .scrub import SCRUB
from .sftc import SFTC
from .unlearner import GradientUnlearner, Unlearner

__all__ = [
    "SCRUB",
    "SFTC",
    "Classifier",
    "FineTune",
    "GradientUnlearner",
    "Learner",
    "NegGrad",
    "Retrain",
    "Unlearner",
]

"""How a model is made: from rows and a seed to weights and their preprocessing."""

from .built_in import BuiltInTraining
from .lightning import LightningProject
from .own import OwnTraining
from .recipe import Recipe
from .text import TextClassifier
from .training import Training

__all__ = [
    "BuiltInTraining",
    "LightningProject",
    "OwnTraining",
    "Recipe",
    "TextClassifier",
    "Training",
]

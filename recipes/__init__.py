"""How a model is made: from rows and a seed to weights and their preprocessing."""

from .built_in import BuiltInRecipe

__all__ = ["BuiltInRecipe"]

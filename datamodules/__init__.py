"""Datasets, their splits, forget requests and batches."""

from .base import DataModule
from .batches import Batch, Loader, Pass
from .binary_rows import Location30
from .digits import Digits
from .mnist import MNIST
from .records import Records
from .request import Request
from .rows import Rows

__all__ = [
    "MNIST",
    "Batch",
    "DataModule",
    "Digits",
    "Loader",
    "Location30",
    "Pass",
    "Records",
    "Request",
    "Rows",
]

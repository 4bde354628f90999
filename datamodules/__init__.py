"""Datasets, their splits, forget requests and batches."""

from .arrays import Arrays, InMemory
from .base import DataModule
from .batches import Batch, Loader, Pass
from .binary_rows import Location30, Purchase100, Texas100
from .brain_tumor import BrainTumor
from .cifar import CIFAR10, CIFAR100
from .covid import COVID19
from .digits import Digits
from .image_folder import ImageFolder
from .mnist import MNIST
from .modelnet import ModelNet10
from .mufac import MuFac
from .records import Records
from .request import Request
from .rows import Rows
from .table import Table
from .torch_dataset import TorchDataset
from .yahoo import YahooAnswers

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "COVID19",
    "MNIST",
    "Arrays",
    "Batch",
    "BrainTumor",
    "DataModule",
    "Digits",
    "ImageFolder",
    "InMemory",
    "Loader",
    "Location30",
    "ModelNet10",
    "MuFac",
    "Pass",
    "Purchase100",
    "Records",
    "Request",
    "Rows",
    "Table",
    "Texas100",
    "TorchDataset",
    "YahooAnswers",
]

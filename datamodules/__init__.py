"""Datasets, their splits, forget requests and batches."""

from .base import DataModule
from .batches import Batch, Loader, Pass
from .datasets.arrays import Arrays, InMemory
from .datasets.binary_rows import Location30, Purchase100, Texas100
from .datasets.brain_tumor import BrainTumor
from .datasets.cifar import CIFAR10, CIFAR100
from .datasets.covid import COVID19
from .datasets.customers import Customers
from .datasets.digits import Digits
from .datasets.image_folder import ImageFolder
from .datasets.lightning import LightningData
from .datasets.loaders import FromLightning
from .datasets.mnist import MNIST
from .datasets.modelnet import ModelNet10
from .datasets.mufac import MuFac
from .datasets.table import Table
from .datasets.torch_dataset import TorchDataset
from .datasets.yahoo import YahooAnswers
from .records import Records
from .request import Request
from .split import Split

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "COVID19",
    "MNIST",
    "Arrays",
    "Batch",
    "BrainTumor",
    "Customers",
    "DataModule",
    "Digits",
    "FromLightning",
    "ImageFolder",
    "InMemory",
    "LightningData",
    "Loader",
    "Location30",
    "ModelNet10",
    "MuFac",
    "Pass",
    "Purchase100",
    "Records",
    "Request",
    "Split",
    "Table",
    "Texas100",
    "TorchDataset",
    "YahooAnswers",
]

"""What decides the rounding of a training, and so whether another can repeat it to the bit."""

import platform
from typing import Any

import torch

from ..store.code import library_versions
from .trainers import device_for, placement
from .training import Training


def machine(recipe: Training, options: dict[str, Any]) -> dict[str, str]:
    device = device_for(options)
    own = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "devices": str(placement(options)[1]),
        "processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "threads": str(torch.get_num_threads()),
        "algorithms": "deterministic" if torch.are_deterministic_algorithms_enabled() else "any",
    }
    return own | library_versions(recipe.modules())

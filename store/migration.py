"""Manifests of format 1, as format 2 would put them. The files themselves stay as they are."""

from typing import Any

RETRAIN = "vestige.lightning_modules.Retrain"
# The data options under which format 1 split rows, and read images and arrays.
DATA_OPTIONS = {
    "stratify": True,
    "upright": False,
    "bits": 16,
    "any_suffix": False,
    "empty_classes": True,
    "read_val": False,
}


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """`format` still says what wrote it."""
    if manifest["format"] > 1 or "recipe" not in manifest:
        return manifest
    # The head was a guess that nothing had checked.
    manifest["recipe"]["head"] = None
    if manifest["command"] == "unlearn" and "stop_reason" in manifest:
        retrained = manifest["method"]["class_path"] == RETRAIN
        whole = manifest["stop_reason"] == "The method ran to its end." and manifest["epoch"] > 0
        manifest["exact"] = retrained and whole and not manifest["tuning"]
        manifest["method"]["init_args"].setdefault("refit_statistics", retrained)
    return manifest

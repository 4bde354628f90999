"""An image's id is its path, which names its class. What is for sharing must not."""

import re
from collections.abc import Callable
from typing import Any

from ..datamodules import Records


def label_hider(records: Records) -> Callable[[Any], Any]:
    """What turns `train/cat/cat.1.png` into `train/*/*.1.png`, in lists and dicts too."""
    if f"/{records.classes[records.y[0]]}/" not in f"/{records.ids[0]}":
        return lambda value: value
    names = sorted(records.classes, key=len, reverse=True)
    folders = "|".join(map(re.escape, names))
    words = "|".join(re.escape(name) for name in names if len(name) > 2) or "$^"
    pattern = re.compile(rf"(?<![^/])(?:{folders})(?=/)|(?<![a-z])(?:{words})(?![a-z])", re.I)

    def hide(value: Any) -> Any:
        if isinstance(value, dict):
            return {hide(key): hide(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(hide, value))
        return pattern.sub("*", value) if isinstance(value, str) and "/" in value else value

    return hide

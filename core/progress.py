"""Progress: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 30


class Progress(tqdm):
    """All bars share one clock in a log, so that many short stages do not add up to silence."""

    last_line = time.monotonic()
    # Several processes cannot share a terminal's last line.
    bars = True
    # tqdm's own thread would rule out forking.
    monitor_interval = 0

    def __init__(self, items: Iterable | None, title: str, **options: Any) -> None:
        self.logged = not (self.bars and sys.stderr.isatty())
        usual = {"leave": False, "delay": 2, "miniters": 0}
        in_a_log = {"delay": 0, "leave": False} if self.logged else {}
        super().__init__(items, title, **usual | options | in_a_log)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if not self.logged:
            return bool(super().display(msg, pos))
        if msg is None and time.monotonic() - Progress.last_line >= QUIET_SECONDS:
            Progress.last_line = time.monotonic()
            print(self, file=sys.stderr, flush=True)
        return False

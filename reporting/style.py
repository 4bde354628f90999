"""How figures look, and how they are saved."""

import base64
import io
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..store.files import write_bytes

STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    # A PDF would embed its font a second time for this one sign.
    "axes.unicode_minus": False,
    # Names come from users, and a dollar sign in one is no formula.
    "text.parse_math": False,
}
FIXED = {"original": "#222222", "references": "#8a8f98"}
WIDTH = 9


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    figure: Figure

    def save(self, folder: Path) -> str:
        """Write the PNG and the PDF, and return the PNG as a data URL."""
        contents = {}
        with rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            for suffix in ("png", "pdf"):
                buffer = io.BytesIO()
                self.figure.savefig(buffer, format=suffix, dpi=150)
                # The layout is settled now, and costs as much as the drawing.
                self.figure.set_layout_engine("none")
                contents[suffix] = buffer.getvalue()
                write_bytes(folder / f"{self.name}.{suffix}", contents[suffix])
        return "data:image/png;base64," + base64.b64encode(contents["png"]).decode()


def colours(names: Iterable[str]) -> dict[str, object]:
    palette = colormaps["tab20"]
    free = [name for name in names if name not in FIXED]
    # The strong shades first, and no grey: that is the retrain's.
    shades = [k for k in (*range(0, 20, 2), *range(1, 20, 2)) if k not in (14, 15)]
    return FIXED | {name: palette(shades[k % len(shades)]) for k, name in enumerate(free)}


def panels(count: int, columns: int = 3, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((WIDTH, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def legend(figure: Figure, axes: Iterable[Axes]) -> None:
    """One legend for all panels. A line's `gid` is its label, so that any name is shown."""
    lines = {line.get_gid(): line for ax in axes for line in ax.lines if line.get_gid()}
    labels = [name if len(name) <= 28 else f"…{name[-27:]}" for name in map(str, lines)]
    figure.legend(list(lines.values()), labels, loc="outside right center")

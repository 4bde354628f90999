"""Read OFF meshes and render them from above."""

import re

import numpy as np

# Most (triangle, pixel) pairs to test at once.
PAIRS = 2**20


def parse_off(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Vertices and triangles. Raises ValueError with the cause."""
    content = re.sub(rb"#.*", b"", content).strip()
    if not content.startswith(b"OFF"):
        raise ValueError("it does not start with OFF")
    # Some files glue the counts to the keyword, as in `OFF1046 900 0`.
    header, *lines = filter(bytes.strip, content[3:].splitlines() or [b"?"])
    points, faces = map(int, header.split()[:2])
    if min(points, faces) < 0 or len(lines) != points + faces:
        raise ValueError(f"its header promises {points + faces} lines, and it has {len(lines)}")
    vertices = np.loadtxt(lines[:points], usecols=range(3), ndmin=2) if points else np.empty((0, 3))
    triangles = _triangles(lines[points:])
    if not np.isfinite(vertices).all() or ((triangles < 0) | (triangles >= points)).any():
        raise ValueError("a vertex is not finite, or a face names one that is missing")
    return vertices, triangles


def _triangles(lines: list[bytes]) -> np.ndarray:
    if lines and all(line.startswith(b"3 ") for line in lines):
        return np.loadtxt(lines, np.int64, usecols=range(1, 4), ndmin=2)
    fans = []
    for line in lines:
        count, *values = line.split()
        corners = [int(value) for value in values[: int(count)]]
        if len(corners) != int(count):
            raise ValueError("a face has fewer corners than it says")
        fans += [(corners[0], *corners[k : k + 2]) for k in range(1, len(corners) - 1)]
    return np.array(fans, np.int64).reshape(-1, 3)


def scatter(vertices: np.ndarray, size: int) -> np.ndarray:
    """Mirage's rendering: the highest vertex in each pixel. Faces are ignored."""
    image = np.zeros((size, size))
    if len(vertices):
        points = _unit(vertices - vertices.mean(0))
        column, row = np.clip((points[:, :2] * (size - 1)).astype(int), 0, size - 1).T
        np.maximum.at(image, (row, column), points[:, 2])
    return image


def depth_image(vertices: np.ndarray, triangles: np.ndarray, size: int) -> np.ndarray:
    """The height of the top surface, from 0 to 1, averaged over 2×2 samples per pixel."""
    side = 2 * size
    image = np.zeros((side, side))
    if len(triangles):
        corners = vertices[triangles]
        corners = _unit(corners - (corners.min((0, 1)) + corners.max((0, 1))) / 2)
        corners[..., :2] = corners[..., :2] * side - 0.5
        low = np.ceil(corners[..., :2].min(1)).astype(int)
        extent = np.floor(corners[..., :2].max(1)).astype(int) - low + 1
        load = extent.prod(1).cumsum() // PAIRS
        for chunk in np.unique(load):
            _rasterise(image, corners[load == chunk], low[load == chunk], extent[load == chunk])
    return image.reshape(size, 2, size, 2).mean((1, 3))


def _rasterise(image: np.ndarray, corners: np.ndarray, low: np.ndarray, extent: np.ndarray) -> None:
    """Test every sample in each triangle's bounding box by its barycentric coordinates."""
    counts = extent.prod(1)
    owner = np.repeat(np.arange(len(corners)), counts)
    within = np.arange(len(owner)) - np.repeat(counts.cumsum() - counts, counts)
    row, column = np.divmod(within, extent[owner, 0])
    row, column = row + low[owner, 1], column + low[owner, 0]
    origin, a, b = (
        side[owner] for side in (corners[:, 0], *(corners[:, k] - corners[:, 0] for k in (1, 2)))
    )
    dx, dy = column - origin[:, 0], row - origin[:, 1]
    area = a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]
    # A wall seen from above has no area, and NaN fails every test below.
    area[np.abs(area) < 1e-12] = np.nan
    u, v = (dx * b[:, 1] - dy * b[:, 0]) / area, (a[:, 0] * dy - a[:, 1] * dx) / area
    inside = (u >= -1e-9) & (v >= -1e-9) & (u + v <= 1 + 1e-9)
    height = origin[:, 2] + u * a[:, 2] + v * b[:, 2]
    np.maximum.at(image, (row[inside], column[inside]), height[inside])


def _unit(centred: np.ndarray) -> np.ndarray:
    """Scale into the unit cube, keeping proportions."""
    reach = np.abs(centred).max()
    return (centred / (reach if reach > 1e-6 else 1) + 1) / 2

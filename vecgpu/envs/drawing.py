"""Pictures of the built-in envs, drawn with NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]
Color = Sequence[float]


def blank(size: int) -> Picture:
    return np.full((size, size, 3), 255, np.uint8)


def draw_disc(picture: Picture, column: float, row: float, radius: float, color: Color) -> None:
    """A disc with a black rim. What falls outside the picture is left out."""
    rows, columns = (
        np.arange(max(0, math.floor(middle - radius)), min(size, math.ceil(middle + radius)))
        for middle, size in zip((row, column), picture.shape, strict=False)
    )
    window = np.ix_(rows, columns)
    distance = np.hypot(window[0] + 0.5 - row, window[1] + 0.5 - column)[..., None]
    paint = np.where(distance <= radius - 1, color, 0)
    picture[window] = np.where(distance <= radius, paint, picture[window])

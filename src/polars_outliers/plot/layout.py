"""Finding room for names beside their points, in pixels."""

import itertools
import unicodedata

import numpy as np
from numpy.typing import NDArray

# The size of a letter is generous, since the font is the reader's.
_LETTER, _LINE, _GAP = 6.2, 13, 7
_RISES = (0, 12, -12, 22, -22, 34, -34)
# A name may cover this many points, except that the first name always gets a place.
_MOST_HIDDEN = 1


def _breadth(letter: str) -> float:
    return 2 if unicodedata.east_asian_width(letter) in "WF" else 1.25 if letter.isupper() else 1


class Layout:
    """A panel with `points`, as rows of x and y, that names should leave visible."""

    def __init__(self, width: int, height: int, points: NDArray[np.float64]) -> None:
        self._width, self._height = width, height
        self._xs, self._ys = points.T
        self._taken: list[tuple[float, float, float]] = []

    def place(self, name: str, x: float, y: float) -> tuple[int, int] | None:
        """Take the best place by a point, and give the offset to the near end of the name."""
        length = _LETTER * sum(map(_breadth, name))
        options = []
        for rise, gap in itertools.product(_RISES, (_GAP, -_GAP)):
            left, middle = x + gap - length * (gap < 0), y + rise
            if self._is_free(left, left + length, middle):
                under = np.abs(self._xs - left - length / 2) < length / 2
                hidden = int((under & (np.abs(self._ys - middle) < _LINE * 0.7)).sum())
                options.append((hidden, abs(rise), -gap, -rise, left))
        if not options:
            return None
        hidden, _, gap, rise, left = min(options)
        if hidden > _MOST_HIDDEN and self._taken:
            return None
        self._taken.append((left, left + length, y - rise))
        return -gap, -rise

    def _is_free(self, left: float, right: float, middle: float) -> bool:
        inside = left > 0 and right < self._width and 5 < middle < self._height - 5
        return inside and not any(
            left < end and start < right and abs(middle - other) < _LINE
            for start, end, other in self._taken
        )

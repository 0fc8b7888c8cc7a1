"""Arrow's memory as NumPy arrays, without a copy."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def values_of(array: Any, dtype: DTypeLike, words: int = 1) -> NDArray[Any]:
    """Give an Arrow array's values, read-only, as so many `words` each. A null may hold any."""
    whole = np.frombuffer(array.buffers()[1], dtype, words * (array.offset + len(array)))
    whole.flags.writeable = False
    return whole[words * array.offset :]

"""What the estimators accept, in scikit-learn's terms."""

import numpy as np
from sklearn.utils import check_random_state

from polars_outliers.base import arguments

FLOATS = [np.float64, np.float32]
RandomState = int | np.random.RandomState | None


def seed_of(random_state: RandomState) -> int:
    """Take an integer as the seed itself, and draw one from anything else."""
    if isinstance(random_state, np.random.RandomState | None):
        return int(check_random_state(random_state).randint(2**31 - 1))
    return arguments.whole("random_state", random_state, 0)

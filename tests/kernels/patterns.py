import os

import numpy as np

# Without the JIT the kernels are plain Python, so their tests shrink.
COMPILED = os.environ.get("NUMBA_DISABLE_JIT") != "1"
SEEDS = range(6 if COMPILED else 1)

PATTERNS = {
    "random": lambda rng, n: rng.standard_t(2, n),
    "sorted": lambda rng, n: np.sort(rng.normal(size=n)),
    "reversed": lambda rng, n: -np.arange(n, dtype=float),
    "constant": lambda rng, n: np.full(n, 7.0),
    "few-valued": lambda rng, n: rng.integers(0, 4, n).astype(float),
    "periodic": lambda rng, n: (np.arange(n) % 16).astype(float),
    "mostly zero": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.3),
    "nearly constant": lambda rng, n: np.where(rng.random(n) < 0.1, rng.normal(size=n), 0.3),
    "two clusters": lambda rng, n: rng.normal(size=n) + 1e6 * rng.integers(1, 3, n),
    "every size": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(-150, 150, n),
    "last bits": lambda rng, n: 1e18 + 128.0 * rng.integers(0, 50, n),
    "holes": lambda rng, n: rng.normal(size=n) + rng.choice([0, 0, 0, np.nan, np.inf, -np.inf], n),
}


def draw(pattern, seed, rows, groups):
    """Give values, and the codes of groups of very different sizes."""
    rng = np.random.default_rng(seed)
    codes = np.minimum(rng.geometric(min(3 / groups, 1), rows), groups) - 1
    return PATTERNS[pattern](rng, rows), codes.astype(np.uint32)

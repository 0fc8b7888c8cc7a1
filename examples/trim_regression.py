"""Recover a line when a tenth of the readings are wrong."""

import numpy as np

import polars_outliers as po

rng = np.random.default_rng(0)
load = rng.uniform(0, 100, 10_000)
power = 5 + 2 * load + rng.normal(size=len(load))

# The meter sometimes reads zero. Trimming mends that, if you know how often.
power[:1000] = 0
trimmed = po.trim_fit(load, power, trim=0.1)
print(f"plain slope {trimmed.history[0].coef[0]:.2f}, trimmed {trimmed.coef[0]:.2f}")

# Once those rows also lie far out in the predictor, they pull the first fit to themselves.
load[:1000] += 1000
robust = po.robust_fit(load, power)
print(
    f"trimmed slope {po.trim_fit(load, power, trim=0.1).coef[0]:.2f}, robust {robust.coef[0]:.2f}"
)
print(f"robust_fit flags {robust.outliers[:1000].sum()} of the 1000 bad rows")

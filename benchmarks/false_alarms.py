"""How often `--max-drift 2` stops a good batch: `python -m benchmarks.false_alarms`.

Each trial fits a new model, and draws its batch from the same distributions. Every group has its
own level and scale, and its sizes in the fit and in the batch are drawn apart. The table goes into
docs/models.md.
"""

from collections import Counter

import numpy as np
import polars as pl

import polars_outliers as po
from benchmarks.pages import put_table
from polars_outliers.engine.drift import Drift
from polars_outliers.engine.judging import judge
from polars_outliers.job.drift_guard import SIZE, unexplained
from polars_outliers.rules.base import Scope

NOISE = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "lognormal": lambda rng, size: rng.lognormal(0, 1.5, size),
    "Cauchy": lambda rng, size: rng.standard_cauchy(size),
    "rounded": lambda rng, size: rng.normal(0, 0.7, size).round(),
    "mostly zeros": lambda rng, size: rng.exponential(1, size) * (rng.random(size) < 0.25),
}
RULES = {
    "IQR": po.IQR(),
    "ZScore": po.ZScore(),
    "RobustFit": po.RobustFit("x"),
    "Hampel": po.Hampel(),
    "MCD": po.MCD(),
}
# For each number of groups: the largest group, and the trials of each rule on each kind of noise.
SHAPES = {10: (1000, 1000), 10_000: (100, 40)}
# The default rule gets enough trials of many groups to show a rate under 1 in 1,000 on its own.
MORE_TRIALS = {("IQR", 10_000): 600}
_SMALLEST, _GROUPS_AT_ONCE = 4, 10_000


def simulate(rule, noise, groups, largest, trials, seed=0, spoil=None):
    """Count the trials that `stopped`, and those that a `plain` test of the limit would stop."""
    rng, found = np.random.default_rng(seed), Counter(trials=trials)
    at_once = max(_GROUPS_AT_ONCE // groups, 1)
    for done in range(0, trials, at_once):
        count = min(at_once, trials - done) * groups
        scales = 2.0 ** rng.integers(-3, 8, count)
        history, batch = (_draw(rng, noise, scales, largest) for _ in range(2))
        batch = spoil(batch) if spoil else batch
        model = po.fit(history, ["x", "y"] if rule.scope is Scope.JOINT else "y", by="g", rule=rule)
        verdicts = judge(batch, model.parameters, "numba")
        drift = Drift.of_verdicts(verdicts)
        counts, [key] = drift.meter.count(verdicts, 2), model.parameters.task.keys
        # Only a trial in which some group passes the limit can be stopped.
        trial = pl.col(key) // groups
        passing = drift.groups.filter((SIZE > 2).any().over(trial)).with_columns(trial=trial)
        for own in passing.partition_by("trial"):
            found["plain"] += 1
            found["stopped"] += unexplained(Drift(drift.meter, own), 2, counts.clone).height > 0
    return found


def _draw(rng, noise, scales, largest):
    sizes = np.exp(rng.uniform(np.log(_SMALLEST), np.log(largest + 1), len(scales))).astype(int)
    group = np.repeat(np.arange(len(scales)), sizes)
    x = rng.integers(0, 10, len(group)).astype(float)
    return pl.DataFrame({"g": group, "x": x, "y": scales[group] * (20 + noise(rng, len(group)))})


def main():
    rows = []
    for seed, (name, rule) in enumerate(RULES.items()):
        row = {"Rule": f"`{name}`"}
        for groups, (largest, trials) in SHAPES.items():
            total, trials = Counter(), MORE_TRIALS.get((name, groups), trials)
            for i, (kind, noise) in enumerate(NOISE.items()):
                total += (found := simulate(rule, noise, groups, largest, trials, (seed, i)))
                print(name, groups, kind, dict(found), flush=True)
            heading = f"{groups:,} groups of {_SMALLEST} to {largest:,}"
            row[heading] = f"{total['stopped']} of {total['trials']:,} ({total['plain']:,})"
        rows.append(row)
    put_table("models.md", "false alarms", rows)


if __name__ == "__main__":
    main()

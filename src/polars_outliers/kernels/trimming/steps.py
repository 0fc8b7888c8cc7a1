"""Concentration steps: keep the h rows nearest a fit, refit to them, and repeat.

No step raises the objective (Rousseeuw and Van Driessen 1999). The steps run on many groups at
once. `fits` is an array with a row for each group, and `groups` lists those to work on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.jit import Floats, Ints, Mask

MOST_ROUNDS = 100


class Ranking(NamedTuple):
    """For each of some groups, what its h nearest rows say of its fit."""

    objective: Floats
    cut: Floats  # The largest of their distances.
    settled: Mask  # They are the rows that it was fitted to.
    exact: Mask  # They lie on it.


class Model(Protocol):
    """Groups of rows, each of which remembers the rows that were last chosen."""

    def rank(self, fits: NDArray[Any], h: Ints, groups: Ints) -> Ranking:
        """Choose the `h[g]` rows nearest `fits[g]`."""

    def refit(self, fits: NDArray[Any], groups: Ints) -> Mask:
        """Fit the chosen rows, and tell where that worked. A singular group keeps its fit."""


@dataclass
class Descent:
    """Where the steps ended, for every group. One that took no part has an infinite objective."""

    fits: NDArray[Any]
    objective: Floats
    cut: Floats
    exact: Mask
    converged: Mask


def concentrate(
    model: Model,
    fits: NDArray[Any],
    h: Ints,
    groups: Ints,
    rounds: int = MOST_ROUNDS,
    after_refit: Callable[[], None] = lambda: None,
) -> Descent:
    """Improve `fits` in place, by up to `rounds` refits."""
    size = len(fits)
    end = Descent(fits, np.full(size, np.inf), np.zeros(size), *np.zeros((2, size), np.bool_))
    for done in range(rounds + 1):
        if not len(groups):
            break
        ranking = model.rank(fits, h, groups)
        stalled = ranking.exact | (ranking.objective >= end.objective[groups])
        converged = ranking.settled | (stalled & (done > 0))
        end.objective[groups], end.cut[groups] = ranking.objective, ranking.cut
        end.exact[groups], end.converged[groups] = ranking.exact, converged | ranking.exact
        groups = groups[~converged]
        if done < rounds and len(groups):
            groups = groups[model.refit(fits, groups)]
            if len(groups):
                after_refit()
    return end


def best_descent(model: Model, starts: Sequence[tuple[NDArray[Any], Ints]], h: Ints) -> Descent:
    """Concentrate from each start, given as fits and the groups that have one. Keep the best."""
    best, *rivals = (concentrate(model, fits, h, groups) for fits, groups in starts)
    for rival in rivals:
        better = rival.objective < best.objective
        for name, values in vars(best).items():
            values[better] = getattr(rival, name)[better]
    return best

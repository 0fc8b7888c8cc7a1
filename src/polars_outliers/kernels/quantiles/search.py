"""Exact quantiles of large groups, from passes that count bins and read a few values again.

1. A sample sets each group's bins.
2. A pass counts the bins, which shows the one that holds each wanted rank.
3. Those bins' values, the *piles*, are gathered, and the ranks selected among them.

Piles that are too large to gather are searched in the same way, each as a group of its own. So a
sample that misleads costs time, but never changes the answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_outliers.base.statistics import FEWEST_STRAYS
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask
from polars_outliers.kernels.quantiles import bins, select, strays
from polars_outliers.kernels.quantiles.bins import Grid, Sample, Zooming, locate
from polars_outliers.kernels.quantiles.brackets import Narrowed, narrow
from polars_outliers.kernels.quantiles.counting import (
    Binned,
    Budget,
    Distances,
    Pieces,
    Population,
    Subset,
    Tallier,
    Targets,
    kept,
    ranked_counts,
)
from polars_outliers.kernels.quantiles.passes import Pass, Plan, pick_by_chance
from polars_outliers.kernels.quantiles.wanted import Found, Quantiles, Wanted
from polars_outliers.kernels.sources.blocks import Block, chained, offsets
from polars_outliers.kernels.sources.grouping import Groups, deal, renumber
from polars_outliers.kernels.sources.values import read_only

# Piles that hold no more than this on average are gathered, as bins would hardly split them.
_SMALL_PILE = 256
# A gathered value costs this many: itself, its code and place, and its copy among its pile.
_GATHERED = 3
# To set the bins, a group gives a sample of the root of its size, within these bounds.
_SAMPLE = (20, 1024)


class Counted(NamedTuple):
    """A population's bins, and the count of each: a row for each group."""

    binned: Binned
    counts: bins.Table


class Ranked(NamedTuple):
    """Each group's count of ranked values, the values that were asked for, and the bins if any."""

    n: Ints
    values: Floats
    counted: Counted | None


# From each group's count of ranked values to queries: their groups and their ranks.
Ask = Callable[[Ints], tuple[Indices, Ints]]


@dataclass(frozen=True)
class Search:
    """For ranks in a population whose groups have these `sizes`. With `log`, of its positives."""

    population: Population
    sizes: Ints
    budget: Budget
    log: bool = False
    depth: int = 0

    def quantiles(self, wanted: Quantiles, sample: Sample | None) -> Plan[Ranked]:
        """Find a row of values for each quantile. Without a sample, it draws one if need be."""
        each, everyone = len(wanted.shares), np.arange(len(self.sizes), dtype=np.uint32)
        weights = np.empty((len(everyone), each))

        def ask(n: Ints) -> tuple[Indices, Ints]:
            found = np.empty((np.count_nonzero(n), 2 * each), np.int64)
            select.neighbours(n[n > 0], wanted.shares, wanted.methods, found, weights)
            return np.repeat(everyone[n > 0], 2 * each), found.ravel()

        targets = Targets(np.repeat(everyone, each), np.tile(wanted.shares, len(everyone)))
        n, selected, counted = yield from self._select(ask, targets, sample)
        values, out = np.empty((np.count_nonzero(n), each)), np.full((each, len(n)), np.nan)
        select.between(selected, weights, wanted.methods, self.log, values)
        out[:, n > 0] = values.T
        return Ranked(n, out, counted)

    def _select(self, ask: Ask, targets: Targets, sample: Sample | None) -> Plan[Ranked]:
        budget, rows = self.budget, int(self.sizes.sum())
        if sample is None:
            if rows <= max(budget.gathered, _SMALL_PILE * int(np.count_nonzero(self.sizes))):
                return _select_among((yield self._gather(None)), self.sizes, ask)
            sample = yield from self._sample()
            budget = replace(budget, shuffled=False)
        shares = targets.shares[targets.groups == 0]
        if len(self.sizes) == 1 and budget.in_memory and not (self.log or self.depth):
            left = yield from narrow(self.population, sample.values, shares)
            if left and (found := _select_narrowed(left, ask)):
                return found
        # Below the first level, pins on every quartile make sure that each pile shrinks.
        zooming = None if self.depth else Zooming(shares, min(rows / 4, budget.gathered))
        grid = Grid.of(sample, self.sizes, zooming, log=self.log, slots=budget.slots)
        kept_bins = np.empty(rows, np.uint8) if budget.in_memory else None
        binned = Binned(self.population, grid, kept_bins)
        tallier = Tallier(binned, self.sizes, targets, budget)
        if budget.guessed:
            tallier.guess(sample)
        holds = grid.slots + _GATHERED / 2 * budget.guessed
        tally = yield Pass(self.population.column, tallier.step, tallier.merge, holds)
        n = ranked_counts(tally.counts.table, grid)
        counted = Counted(binned, tally.counts.table.reshape(grid.groups, -1))
        return Ranked(n, (yield from self._finish(counted, *ask(n), tally.pieces)), counted)

    def _finish(
        self, counted: Counted, groups: Indices, wanted: Ints, guessed: Pieces
    ) -> Plan[Floats]:
        """Answer queries from the bins that hold them."""
        binned, grid, counts = counted.binned, counted.binned.grid, counted.counts.ravel()
        slots, values = np.empty(len(wanted), np.uint32), np.full(len(wanted), np.nan)
        locate(counts, grid.shift, groups, wanted, slots)
        for pinned in grid.pins:
            values = np.where(grid.slots_of(pinned)[groups] == slots, pinned[groups], values)
        if not (unknown := np.isnan(values)).any():
            return values
        slots, wanted = slots[unknown], wanted[unknown]
        chosen, codes = np.zeros(grid.slots, np.bool_), np.empty(grid.slots, np.uint32)
        ordered = np.sort(slots)
        piles = ordered[np.append(True, ordered[1:] != ordered[:-1])].astype(np.intp)
        chosen[piles], codes[piles] = True, np.arange(len(piles))
        sizes, groups = counts.take(piles).astype(np.int64), codes.take(slots)

        def ask(_: Ints) -> tuple[Indices, Ints]:
            return groups, wanted

        if guessed and len((found := kept(guessed, chosen))[0]) == sizes.sum():
            renumber(found[1], codes)
            values[unknown] = _select_among([found], sizes, ask).values
            return values
        population = Population(
            self.population.column, Subset(binned, chosen, codes, int(sizes.sum()))
        )
        deeper = Search(population, sizes, self.budget, depth=self.depth + 1)
        targets = Targets(groups, wanted / sizes[groups])
        values[unknown] = (yield from deeper._select(ask, targets, None)).values
        return values

    def _gather(self, chances: Floats | None) -> Pass:
        """Ask for the population's values with their codes: all of them, or some by chance."""
        rows = self.sizes.sum() if chances is None else self.sizes @ chances
        step = partial(_gather, self.population, chances, self.depth)
        return Pass(self.population.column, step, chained, _GATHERED * float(rows))

    def _sample(self) -> Plan[Sample]:
        chances = sample_chances(self.sizes)
        if self.budget.guessed:
            # A larger sample makes for a closer guess.
            share = min(self.budget.guessed / 4, self.sizes.sum() / 16) / self.sizes.sum()
            chances = np.maximum(chances, share)
        values, codes = map(np.concatenate, zip(*(yield self._gather(chances)), strict=True))
        return Sample(values, groups_of(codes, len(values), len(self.sizes)))


def sample_chances(sizes: Ints) -> Floats:
    """Give the chance with which each group's rows enter a sample that sets the bins."""
    wanted = np.minimum(np.clip(np.sqrt(sizes), *_SAMPLE), sizes)
    chances: Floats = wanted / np.maximum(sizes, 1)
    return chances


def groups_of(codes: Indices, rows: int, groups: int) -> Groups:
    """Give the groups of a sample's rows. One group needs no codes."""
    return Groups.of_codes(codes, groups) if groups > 1 else Groups.single(rows)


def _gather(population: Population, chances: Floats | None, seed: int, block: Block) -> Pieces:
    rows = population.rows(block)
    if chances is None:
        return list(population.pieces(rows))
    which = pick_by_chance(rows, chances, seed)
    return [(population.take(rows, which), rows.codes_at(which))]


def _select_narrowed(left: Narrowed, ask: Ask) -> Ranked | None:
    n = np.array([left.n])
    groups, wanted = ask(n)
    if (within := left.ranks(wanted)) is None:
        return None
    starts, selected = np.array([0, len(left.values)]), np.empty(len(wanted))
    select.select_ranks(
        left.values, starts, starts[1:], groups, within, np.empty(select.SORTED), selected
    )
    return Ranked(n, selected, None)


def _select_among(pieces: Pieces, sizes: Ints, ask: Ask) -> Ranked:
    """Move all values of a population together, and answer queries by selection."""
    starts = offsets(sizes)
    values, cursors, n = np.empty(starts[-1]), starts.copy(), np.empty_like(sizes)
    while pieces:
        piece, codes = pieces.pop()
        codes = codes if len(codes) else np.zeros(len(piece), np.uint32)
        deal(read_only(piece), codes, cursors, values)
    select.compact(values, starts, n)
    groups, wanted = ask(n)
    selected = np.empty(len(wanted))
    select.select_ranks(values, starts, n, groups, wanted, np.empty(select.SORTED), selected)
    return Ranked(n, selected, None)


def plan_quantiles(search: Search, wanted: Wanted, sample: Sample) -> Plan[Found]:
    """Find a column's counts, its quantiles, and all that rests on those."""
    n, values, counted = yield from search.quantiles(wanted.plain, sample)
    found: Found = {"n": n, **dict(zip(wanted.plain.members, values, strict=True))}
    if wanted.log:
        assert counted
        found["zeros"] = counted.counts[:, bins.ZERO].astype(np.int64)
        found["negatives"] = counted.counts[:, bins.NEGATIVE].astype(np.int64)
    for centre, quantiles in wanted.around.items():
        centres = np.where(np.isfinite(found[centre]), found[centre], 0.0)
        distances = Distances(np.column_stack([centres, np.full(len(n), -1.0)]), wanted.log)
        around = Search(
            replace(search.population, distances=distances), search.sizes, search.budget
        )
        own = Sample(distances.of(sample.values, sample.groups.codes), sample.groups)
        values = (yield from around.quantiles(quantiles, own)).values
        found |= dict(zip(quantiles.members, values, strict=True))
    for each in wanted.strays:
        found[each] = yield from _plan_strays(search, strays.centres_of(each, found), counted)
    return found


def _plan_strays(search: Search, centres: Floats | None, counted: Counted | None) -> Plan[Floats]:
    """Read again only the groups without spread, and of those not the common value's own bin."""
    none = np.full(len(search.sizes), np.nan)
    if centres is None:
        return none
    if counted is None:
        population = replace(search.population, distances=Distances(centres, search.log))
        return (
            yield from _plan_typical(replace(search, population=population), centres, search.log)
        )
    grid = counted.binned.grid
    distances, everyone = Distances(centres, search.log), np.arange(grid.groups, dtype=np.uint32)
    chosen: Mask = np.zeros((grid.groups, 1 << grid.shift), np.bool_)
    chosen[~np.isnan(centres[:, 1]), bins.FIRST : -1] = True
    for pinned in grid.pins:
        chosen[everyone, grid.bins_of(pinned)] &= ~np.isnan(distances.of(pinned, everyone))
    sizes: Ints = (counted.counts * chosen).sum(1, np.int64)
    chosen[sizes < FEWEST_STRAYS], sizes[sizes < FEWEST_STRAYS] = False, 0
    if not sizes.any():
        return none
    subset = Subset(
        counted.binned, chosen.ravel(), np.repeat(everyone, 1 << grid.shift), int(sizes.sum())
    )
    others = Search(Population(search.population.column, subset, distances), sizes, search.budget)
    return (yield from _plan_typical(others, centres, search.log))


def _plan_typical(others: Search, centres: Floats, logged: bool) -> Plan[Floats]:
    n, ranks, _ = yield from others.quantiles(strays.RANKS, None)
    return strays.typical(ranks, n, centres[:, 0], logged)

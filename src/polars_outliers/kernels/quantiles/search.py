"""Exact quantiles of large groups, from passes that count bins and read a few values again.

1. A sample sets each group's bins.
2. A pass counts the bins, which shows the one that holds each wanted rank.
3. Those *target bins* are gathered, and the ranks selected among their values.

Target bins that are too large to gather are searched in the same way, each as a group of its own.
So a sample that misleads costs time, but never changes the answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polars_outliers.base.statistics import MIN_OFF_MODE
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask
from polars_outliers.kernels.quantiles import bins, off_mode, select
from polars_outliers.kernels.quantiles.bins import Histogram, Sample, Zooming, locate
from polars_outliers.kernels.quantiles.brackets import Bracketed, bracket
from polars_outliers.kernels.quantiles.counting import (
    BinCounter,
    Binned,
    Distances,
    Pieces,
    Population,
    SearchLimits,
    Subset,
    Targets,
    kept,
    ranked_counts,
)
from polars_outliers.kernels.quantiles.passes import Pass, PassPlan, pick_by_chance
from polars_outliers.kernels.quantiles.wanted import Found, Quantiles, Wanted
from polars_outliers.kernels.sources.blocks import Block, chained, offsets
from polars_outliers.kernels.sources.grouping import Groups, deal, renumber
from polars_outliers.kernels.sources.values import read_only

# Target bins that hold no more than this on average are gathered, as bins would hardly split them.
_SMALL_BIN = 256
# A gathered value costs this many: itself, its code and place, and its copy among its target bin.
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
    limits: SearchLimits
    log: bool = False
    depth: int = 0

    def quantiles(self, wanted: Quantiles, sample: Sample | None) -> PassPlan[Ranked]:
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

    def _select(self, ask: Ask, targets: Targets, sample: Sample | None) -> PassPlan[Ranked]:
        limits, rows = self.limits, int(self.sizes.sum())
        if sample is None:
            if rows <= max(limits.max_gathered, _SMALL_BIN * int(np.count_nonzero(self.sizes))):
                return _select_among((yield self._gather(None)), self.sizes, ask)
            sample = yield from self._sample()
            limits = replace(limits, shuffled=False)
        shares = targets.shares[targets.groups == 0]
        if len(self.sizes) == 1 and limits.in_memory and not (self.log or self.depth):
            left = yield from bracket(self.population, sample.values, shares)
            if left and (found := _select_bracketed(left, ask)):
                return found
        # Below the first level, pins on every quartile make sure that each target bin shrinks.
        zooming = None if self.depth else Zooming(shares, min(rows / 4, limits.max_gathered))
        histogram = Histogram.of(
            sample, self.sizes, zooming, log=self.log, max_bins=limits.max_bins
        )
        kept_bins = np.empty(rows, np.uint8) if limits.in_memory else None
        binned = Binned(self.population, histogram, kept_bins)
        counter = BinCounter(binned, self.sizes, targets, limits)
        if limits.max_guessed:
            counter.guess(sample)
        holds = histogram.size + _GATHERED / 2 * limits.max_guessed
        totals = yield Pass(self.population.column, counter.step, counter.merge, holds)
        n = ranked_counts(totals.counts, histogram)
        counted = Counted(binned, totals.counts.reshape(histogram.groups, -1))
        return Ranked(n, (yield from self._finish(counted, *ask(n), totals.pieces)), counted)

    def _finish(
        self, counted: Counted, groups: Indices, wanted: Ints, guessed: Pieces
    ) -> PassPlan[Floats]:
        """Answer queries from the bins that hold them."""
        binned, histogram, counts = counted.binned, counted.binned.histogram, counted.counts.ravel()
        bin_ids, values = np.empty(len(wanted), np.uint32), np.full(len(wanted), np.nan)
        locate(counts, histogram.shift, groups, wanted, bin_ids)
        for pinned in histogram.pins:
            values = np.where(
                histogram.bin_ids_of(pinned)[groups] == bin_ids, pinned[groups], values
            )
        if not (unknown := np.isnan(values)).any():
            return values
        groups, wanted = bin_ids[unknown], wanted[unknown]
        chosen, codes = np.zeros(histogram.size, np.bool_), np.empty(histogram.size, np.uint32)
        sizes = np.empty(len(groups), np.int64)
        sizes = sizes[: bins.number_bins(groups, counts, chosen, codes, sizes)]

        def ask(_: Ints) -> tuple[Indices, Ints]:
            return groups, wanted

        if guessed and len((found := kept(guessed, chosen))[0]) == sizes.sum():
            renumber(found[1], codes)
            values[unknown] = _select_among([found], sizes, ask).values
            return values
        population = Population(
            self.population.column, Subset(binned, chosen, codes, int(sizes.sum()))
        )
        deeper = Search(population, sizes, self.limits, depth=self.depth + 1)
        targets = Targets(groups, wanted / sizes[groups])
        values[unknown] = (yield from deeper._select(ask, targets, None)).values
        return values

    def _gather(self, chances: Floats | None) -> Pass:
        """Ask for the population's values with their codes: all of them, or some by chance."""
        rows = self.sizes.sum() if chances is None else self.sizes @ chances
        step = partial(_gather, self.population, chances, self.depth)
        return Pass(self.population.column, step, chained, _GATHERED * float(rows))

    def _sample(self) -> PassPlan[Sample]:
        chances = sample_chances(self.sizes)
        if self.limits.max_guessed:
            # A larger sample makes for a closer guess.
            share = min(self.limits.max_guessed / 4, self.sizes.sum() / 16) / self.sizes.sum()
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


def _select_bracketed(left: Bracketed, ask: Ask) -> Ranked | None:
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


def plan_quantiles(search: Search, wanted: Wanted, sample: Sample) -> PassPlan[Found]:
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
            replace(search.population, distances=distances), search.sizes, search.limits
        )
        own = Sample(distances.of(sample.values, sample.groups.codes), sample.groups)
        values = (yield from around.quantiles(quantiles, own)).values
        found |= dict(zip(quantiles.members, values, strict=True))
    for each in wanted.off_mode:
        found[each] = yield from _plan_off_mode(search, off_mode.centres_of(each, found), counted)
    return found


def _plan_off_mode(
    search: Search, centres: Floats | None, counted: Counted | None
) -> PassPlan[Floats]:
    """Read again only the groups without spread, and of those not the common value's own bin."""
    none = np.full(len(search.sizes), np.nan)
    if centres is None:
        return none
    if counted is None:
        population = replace(search.population, distances=Distances(centres, search.log))
        return (
            yield from _plan_typical(replace(search, population=population), centres, search.log)
        )
    histogram = counted.binned.histogram
    distances, everyone = (
        Distances(centres, search.log),
        np.arange(histogram.groups, dtype=np.uint32),
    )
    chosen: Mask = np.zeros((histogram.groups, 1 << histogram.shift), np.bool_)
    chosen[~np.isnan(centres[:, 1]), bins.FIRST : -1] = True
    for pinned in histogram.pins:
        chosen[everyone, histogram.bins_of(pinned)] &= ~np.isnan(distances.of(pinned, everyone))
    sizes: Ints = (counted.counts * chosen).sum(1, np.int64)
    chosen[sizes < MIN_OFF_MODE], sizes[sizes < MIN_OFF_MODE] = False, 0
    if not sizes.any():
        return none
    subset = Subset(
        counted.binned, chosen.ravel(), np.repeat(everyone, 1 << histogram.shift), int(sizes.sum())
    )
    others = Search(Population(search.population.column, subset, distances), sizes, search.limits)
    return (yield from _plan_typical(others, centres, search.log))


def _plan_typical(others: Search, centres: Floats, logged: bool) -> PassPlan[Floats]:
    n, ranks, _ = yield from others.quantiles(off_mode.RANKS, None)
    return off_mode.typical(ranks, n, centres[:, 0], logged)

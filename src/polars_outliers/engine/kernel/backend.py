"""Rows in memory, in the kernels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from polars_outliers.base.columns import frame_of, joined
from polars_outliers.base.statistics import GroupRequest, LevelRequest, Request
from polars_outliers.engine.backend import Backend, Masks
from polars_outliers.engine.formulas import parameter
from polars_outliers.engine.parameters import KeyMatch, Measured
from polars_outliers.engine.task import Task
from polars_outliers.kernels.jit import Ints
from polars_outliers.kernels.quantiles import masks
from polars_outliers.kernels.quantiles.bounded import measure_source
from polars_outliers.kernels.quantiles.measure import measure_levels
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import BlockSource, thread_spans
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.keys import find_groups
from polars_outliers.rules import Rule
from polars_outliers.rules.base import Candidates


class KernelBackend(Backend):
    """The rows are grouped once, for measuring and marking."""

    def __init__(self, frame: pl.DataFrame, task: Task) -> None:
        super().__init__(frame, task)
        self.answers: Answers = {}
        self._candidates: dict[Rule, dict[str, Candidates]] = {}

    @cached_property
    def groups(self) -> Groups:
        return find_groups(self._own_keys, self.frame.height)

    @cached_property
    def keys(self) -> pl.DataFrame:
        examples = self.groups.examples
        parts = [pl.Series(examples[span]) for span in thread_spans(len(examples))]
        return frame_of(joined(pool.run(key.__getitem__, parts)) for key in self._own_keys)

    @cached_property
    def codes(self) -> pl.Series:
        if len(self.groups.codes):
            return pl.Series(self.groups.codes)
        return pl.Series(np.zeros(self.frame.height, np.uint32))

    @cached_property
    def sizes(self) -> pl.Series:
        return pl.Series(self.groups.sizes)

    def measure(self, grouped: bool) -> Measured:
        frame = self.frame.with_columns(**self.task.inputs) if self.task.inputs else self.frame
        if not grouped:
            answers = answer_requests(frame, Groups.single(frame.height), self.task.requests)
            return Measured(pl.DataFrame(), answers)
        answers = answer_requests(frame, self.groups, self.task.requests)
        self.answers.update(answers)
        return Measured(self.keys, answers)

    def measure_others(self, others: pl.DataFrame, requests: Mapping[Request, str]) -> Measured:
        return Measured(self.keys, answer_requests(others, self.groups, requests))

    def mark(self, columns: Sequence[pl.Series], lower: pl.Series, upper: pl.Series) -> Masks:
        low, high = (each.to_numpy().reshape(len(columns), -1) for each in (lower, upper))
        return _KernelMasks(masks.OutlierBits(columns, self.groups.codes, low, high))

    def totals(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        codes, size = self.groups.codes, self.group_count
        sums, parts = zip(
            *pool.run_outer(lambda c: masks.totals(c, codes, size), columns), strict=True
        )
        return pl.DataFrame({"sum": np.concatenate(sums), "parts": np.concatenate(parts)})

    def candidates(self, rule: Rule) -> Mapping[str, Candidates]:
        if rule not in self._candidates:
            task, schema = self.task, self.frame.schema
            bound_rules = [
                bound.in_frame(schema)
                for name in task.columns
                for bound in task.bound_rules[name]
                if bound.rule == rule
            ]
            found = rule.candidates(self, bound_rules, partial(self._parameters_of, rule))
            self._candidates[rule] = {b.column: f for b, f in zip(bound_rules, found, strict=True)}
        return self._candidates[rule]

    def _parameters_of(self, rule: Rule, column: str) -> dict[str, Any]:
        start = parameter("", self.task.rules[column].index(rule), "")
        table = self.parameters.tables[column].select(pl.selectors.starts_with(start))
        table = table if self.model_rows is None else table[self.model_rows]
        return {each.name.removeprefix(start): each.to_numpy() for each in table}

    def _match(self, match: KeyMatch) -> pl.Series:
        return match.by_kernels(self.keys)

    @cached_property
    def _own_keys(self) -> list[pl.Series]:
        return [self.frame.get_column(name).alias(key) for key, name in self.task.keys.items()]


class _KernelMasks(Masks):
    def __init__(self, found: masks.OutlierBits) -> None:
        self._found = found

    @cached_property
    def flags(self) -> list[pl.Series]:
        words = self._found.bits()
        array = pa.Array.from_buffers(pa.bool_(), 8 * words.nbytes, [None, pa.py_buffer(words)])
        # Given the array itself, Polars would take the time to load pyarrow.compute.
        flags = pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__))
        return [flags.slice(i * 8 * own.nbytes, self._found.height) for i, own in enumerate(words)]

    @cached_property
    def rows(self) -> list[pl.Series]:
        return list(map(pl.Series, self._found.rows()))

    @cached_property
    def counts(self) -> pl.DataFrame:
        counts = self._found.counts()._asdict()
        return frame_of(pl.Series(name, each.ravel()) for name, each in counts.items())


Answers = dict[Request, Mapping[str, Any]]


def answer_requests(frame: pl.DataFrame, groups: Groups, requests: Iterable[Request]) -> Answers:
    """Answer for rows in memory."""
    levels, others = _by_kind(requests)
    found = measure_levels(frame.to_dict(), groups, levels)
    answers: Answers = {request: found[name] for name, request in levels.items()}
    for kind, own in others.items():
        answers.update(zip(own, kind.measure(own, frame, groups), strict=True))
    return answers


def answer_source(
    source: BlockSource, sizes: Ints, requests: Iterable[Request], max_values: int
) -> Answers:
    """Answer by passes. Only level requests can do that for more than one group."""
    levels, others = _by_kind(requests)
    found = measure_source(source, sizes, levels, max_values) if levels else {}
    answers: Answers = {request: found[name] for name, request in levels.items()}
    for own in others.values():
        answers.update(
            (request, request.measure_source(source, int(sizes[0]), max_values)) for request in own
        )
    return answers


def _by_kind(
    requests: Iterable[Request],
) -> tuple[dict[str, LevelRequest], dict[type[GroupRequest], list[GroupRequest]]]:
    kinds: dict[Any, list[Any]] = defaultdict(list)
    for request in requests:
        kinds[type(request)].append(request)
    return {str(i): request for i, request in enumerate(kinds.pop(LevelRequest, []))}, kinds

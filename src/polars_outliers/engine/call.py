"""One call of a verb or of a model's method: the frame is judged once, and a view is taken."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.arguments import Names, select
from polars_outliers.base.batches import Batches
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.errors import MovedWarning, OutlierError, UnjudgedWarning
from polars_outliers.engine.adapter import FrameAdapter
from polars_outliers.engine.deferred import Deferred, RowView
from polars_outliers.engine.drift import Drift
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.judging import BackendName, Work, check_backend, judge, needs_kernels
from polars_outliers.engine.parameters import Basis, Parameters, task_of
from polars_outliers.engine.polars.native import NativeVerdicts
from polars_outliers.engine.verdicts import Column, Verdicts
from polars_outliers.engine.views import cleaning, listing, naming, notices, tables
from polars_outliers.engine.views.cleaning import STAYS, Action
from polars_outliers.rules.fences import SIDES

_SPARED = f"{PREFIX}spared"


class VerbCall:
    """A frame, and the `basis` of its verdicts: a model's parameters, or a task to learn from it.

    A frame in memory is judged at once. A lazy one gets a native plan if that was asked for, and
    otherwise a step that judges its rows as frames in memory when they arrive.
    """

    def __init__(self, adapter: FrameAdapter, basis: Basis, backend: BackendName) -> None:
        self._adapter, self._basis, self._backend = adapter, basis, check_backend(backend)
        self._model = basis if isinstance(basis, Parameters) else None
        self._task = task_of(basis)
        work = Work(learning=self._model is None, judging=True)
        self._is_native = backend == "polars" and not needs_kernels(self._task, work)

    def fences(self) -> Any:
        if (frame := self._adapter.lazy) is None:
            return self._adapter.table(_fences([self._judge()]), self._task.by)
        if self._is_native:
            return tables.fences(NativeVerdicts(frame, self._task))
        return self._deferred(frame).table(_fences)

    def summary(self) -> Any:
        if (frame := self._adapter.lazy) is None:
            return self._adapter.table(tables.summarise([self._judge()]), self._task.by)
        if self._is_native:
            return tables.summary(
                NativeVerdicts(frame, self._task, self._model).counts(), self._task
            )
        return self._deferred(frame).table(tables.summarise)

    def outliers(self, label: Names | None) -> Any:
        task, labels = self._task, select(label, self._adapter.schema, "label")
        if (frame := self._adapter.lazy) is None:
            # As a stream of one batch, so that the verdicts are freed before the sorting.
            batches = notices.warned(map(self._judge, [labels]), [UnjudgedWarning])
            table, theirs = listing.outliers(batches, labels), listing.theirs(task, labels)
            return self._adapter.listing(table, naming.free_names(["row"], theirs)["row"], theirs)
        if self._is_native:
            native = NativeVerdicts(frame, task, self._model)
            return listing.finish(listing.found(native, labels), native.totals(), task, labels)
        deferred = self._deferred(frame)
        return deferred.table(listing.outliers, labels, also=labels, warns=[UnjudgedWarning])

    def drift(self, max_bytes: int | None) -> Any:
        assert self._model is not None
        frame = self._adapter.lazy
        if max_bytes is not None:
            rows = self._adapter.take(self._task, (), {}) if frame is None else frame
            table = Drift.of_batches(Batches.of(rows, max_bytes), self._model, self._backend).table
        elif frame is None:
            table = _drift([self._judge()])
        else:
            return self._deferred(frame, whole=True).table(_drift)
        if frame is not None:
            return table.lazy()
        # An adapter gives keys their own types by copying them from rows, which absent groups lack.
        absent = table[naming.free_names(["absent"], self._task.by)["absent"]]
        return self._adapter.table(table, () if absent.any() else self._task.by)

    def flag(self, suffix: str) -> Any:
        if not isinstance(suffix, str):
            raise OutlierError(f"suffix must be text, not {suffix!r}")
        added = {name + suffix: name for name in self._task.columns}
        self._refuse_overwrite(added, "drop it, or pass another suffix")
        return self._with_columns(RowView(cleaning.flags, (suffix,), added, [UnjudgedWarning]))

    def bounds(self) -> Any:
        added = {f"{name}_{side}": name for name in self._task.columns for side in SIDES}
        self._refuse_overwrite(added, "rename it")
        return self._with_columns(RowView(cleaning.fences, (), added, []))

    def clean(self, action: Action, keep: pl.Expr | None) -> Any:
        arguments.one_of("action", action, get_args(Action))
        warns = [UnjudgedWarning, MovedWarning] if self._model else [UnjudgedWarning]
        extra = {} if keep is None else {_SPARED: self._spared(keep)}
        if (frame := self._adapter.lazy) is not None:
            replaced = {} if action == "drop" else {name: name for name in self._task.columns}
            view = RowView(_cleaned, (action,), replaced, warns, filters=action == "drop")
            return self._lazy_rows(frame, view, extra, action in cleaning.NEEDS_NEIGHBOURS)
        verdicts = self._judge(extra=extra)
        notices.warn_about(verdicts, warns)
        if action == "drop":
            return self._adapter.filter(verdicts.select(_cleaned(verdicts, action)).to_series())
        spared = verdicts.column(_SPARED) if extra else None
        return self._adapter.with_new_values(verdicts, action, spared)

    def _with_columns(self, view: RowView) -> Any:
        if (frame := self._adapter.lazy) is not None:
            return self._lazy_rows(frame, view, {})
        verdicts = self._judge()
        notices.warn_about(verdicts, view.warns)
        return self._adapter.with_columns(view.of(verdicts))

    def _lazy_rows(
        self, frame: pl.LazyFrame, view: RowView, extra: Mapping[str, pl.Expr], whole: bool = False
    ) -> pl.LazyFrame:
        """Apply a view, which may read `extra` columns, and may need its groups `whole`."""
        frame = frame.with_columns(**extra) if extra else frame
        if not self._is_native:
            rows = self._deferred(frame, whole).rows(view, also=list(extra))
            return rows.drop(extra) if extra else rows
        verdicts = NativeVerdicts(frame, self._task, self._model, separable=not view.filters)
        columns = view.function(verdicts, *view.options)
        rows = verdicts.attach(verdicts.frame, columns.values())
        own = {name: col(name) for name in self._adapter.schema}
        if view.filters:
            return rows.filter(columns[STAYS]).select(own.values())
        return rows.select(each.alias(name) for name, each in {**own, **columns}.items())

    def _judge(
        self, also: Iterable[str] = (), extra: Mapping[str, pl.Expr] | None = None
    ) -> EagerVerdicts:
        frame = self._adapter.take(self._task, also, extra or {})
        return judge(
            frame, self._basis, self._backend, self._adapter.tick_multiples(self._task.columns)
        )

    def _deferred(self, frame: pl.LazyFrame, whole: bool = False) -> Deferred:
        return Deferred(frame, self._basis, self._backend, whole)

    def _refuse_overwrite(self, names: Iterable[str], advice: str) -> None:
        for name in names:
            if name in self._adapter.schema:
                raise OutlierError(f"the frame already has a column {name!r}: {advice}")

    def _spared(self, keep: pl.Expr) -> pl.Expr:
        wanted = "keep must be one Boolean expression, such as pl.col('name') == 'x'"
        if not isinstance(keep, pl.Expr):
            raise OutlierError(f"{wanted}, not {keep!r}")
        try:
            dtypes = (
                pl.LazyFrame(schema=self._adapter.schema).select(keep).collect_schema().dtypes()
            )
        except pl.exceptions.PolarsError as error:
            raise OutlierError(f"keep: {str(error).splitlines()[0]}") from None
        if dtypes != [pl.Boolean]:
            raise OutlierError(f"{wanted}; this one gives {dtypes}")
        return keep.fill_null(False)


def _fences(batches: Iterable[EagerVerdicts]) -> pl.DataFrame:
    [verdicts] = batches
    return tables.fences(verdicts.parameters).collect(engine="in-memory")


def _drift(batches: Iterable[EagerVerdicts]) -> pl.DataFrame:
    [verdicts] = batches
    return Drift.of_verdicts(verdicts).table


def _cleaned(verdicts: Verdicts, action: Action) -> dict[str, Column]:
    spared = verdicts.column(_SPARED) if _SPARED in verdicts.schema else None
    return cleaning.cleaned(verdicts, action, spared)

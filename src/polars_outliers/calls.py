"""One call of a verb or of a model's method: the frame is judged once, and a view is taken."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, get_args

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.names import Names, select
from polars_outliers.engine.choice import Backend, Work, check_backend, needs_kernels
from polars_outliers.engine.deferred import Deferred
from polars_outliers.engine.gauge import Gauge
from polars_outliers.engine.judged import Judged
from polars_outliers.engine.judging import judge
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.polars.plan import Planned
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import ROW, Column, Verdicts
from polars_outliers.engine.views import cleaning, drift, listing, naming, notices, tables
from polars_outliers.engine.views.cleaning import STAYS, Action
from polars_outliers.io.frames.host import Host
from polars_outliers.rules.base import SIDES

_SPARED = f"{PREFIX}spared"


class Call:
    """A frame, and what judges it: a model's parameters, or a task that learns from the frame.

    A frame in memory is judged at once. A lazy one gets a native plan if that was asked for, and
    otherwise a step that judges its rows as a frame in memory when they arrive.
    """

    def __init__(self, host: Host, by: Task | Parameters, backend: Backend) -> None:
        self._host, self._by, self._backend = host, by, check_backend(backend)
        self._model = by if isinstance(by, Parameters) else None
        self._task = by.task if isinstance(by, Parameters) else by
        work = Work(learning=self._model is None, judging=True)
        self._is_native = backend == "polars" and not needs_kernels(self._task, work)

    def fences(self) -> Any:
        if (frame := self._host.lazy) is None:
            return self._host.table(_fences([self._judge()]), self._task.by)
        if self._is_native:
            return tables.fences(Planned(frame, self._task))
        return self._deferred(frame).table(_fences)

    def summary(self) -> Any:
        if (frame := self._host.lazy) is None:
            return self._host.table(tables.summarise([self._judge(digits=False)]), self._task.by)
        if self._is_native:
            return tables.summary(Planned(frame, self._task, self._model).counts(), self._task)
        return self._deferred(frame, digits=False).table(tables.summarise)

    def outliers(self, label: Names | None) -> Any:
        task, labels = self._task, select(label, self._host.schema, "label")
        if (frame := self._host.lazy) is None:
            verdicts = self._judge(also=labels)
            notices.warn_unjudged(verdicts)
            table, theirs = listing.outliers([verdicts], labels), listing.theirs(task, labels)
            return self._host.listing(table, naming.free_names(["row"], theirs)["row"], theirs)
        if self._is_native:
            planned = Planned(frame, task, self._model)
            return listing.finish(listing.found(planned, labels), planned.totals(), task, labels)
        return self._deferred(frame).table(listing.outliers, labels, also=labels)

    def drift(self, memory: int | None) -> Any:
        assert self._model is not None
        gauge, frame = Gauge(self._model, self._backend), self._host.lazy
        if frame is not None:
            if memory is None:
                return self._deferred(frame, whole=True).table(_drift, gauge)
            return drift.of_scan(frame, gauge, memory)
        if memory is None:
            table = _drift([self._judge()], gauge)
        else:
            rows = self._host.take(self._task, (), {}).lazy()
            table = drift.of_scan(rows, gauge, memory).collect()
        # A host gives keys its own types by copying them from its rows, which absent groups lack.
        absent = table[naming.free_names(["absent"], self._task.by)["absent"]]
        return self._host.table(table, () if absent.any() else self._task.by)

    def flag(self, suffix: str) -> Any:
        if not isinstance(suffix, str):
            raise OutlierError(f"suffix must be text, not {suffix!r}")
        owners = {name + suffix: name for name in self._task.columns}
        self._refuse_overwrite(owners, "drop it, or pass another suffix")
        return self._patched(
            cleaning.flags, (suffix,), owners, [notices.warn_unjudged], digits=False
        )

    def bounds(self) -> Any:
        owners = {f"{name}_{side}": name for name in self._task.columns for side in SIDES}
        self._refuse_overwrite(owners, "rename it")
        return self._patched(cleaning.fences, (), owners, [])

    def clean(self, action: Action, keep: pl.Expr | None) -> Any:
        arguments.one_of("action", action, get_args(Action))
        warn = [notices.warn_unjudged, *[notices.warn_moved] * (self._model is not None)]
        extra = {} if keep is None else {_SPARED: self._spared(keep)}
        if self._host.patches_sparsely and action != "drop":
            verdicts = self._judge(action != "null", extra=extra)
            for notice in warn:
                notice(verdicts)
            spared = verdicts.column(_SPARED) if extra else None
            new = cleaning.replacements(verdicts, action, spared)
            return self._host.patched({name: (t[ROW], t["new"]) for name, t in new.items()})
        digits, whole = action not in ("drop", "null"), action in cleaning.NEEDS_NEIGHBOURS
        owners = None if action == "drop" else {name: name for name in self._task.columns}
        return self._patched(_cleaned, (action,), owners, warn, digits, whole, extra)

    def _patched(
        self,
        view: Callable[..., Mapping[str, Column]],
        options: tuple[object, ...],
        owners: Mapping[str, str] | None,
        warn: Iterable[Callable[[Judged], None]],
        digits: bool = True,
        whole: bool = False,
        extra: Mapping[str, pl.Expr] | None = None,
    ) -> Any:
        """Give the frame with a view's columns in it, whose `owners` are judged columns.

        Without owners, the view tells which rows stay.
        """
        host, extra, filters = self._host, extra or {}, owners is None
        if (frame := host.lazy) is None:
            verdicts = self._judge(digits, extra=extra)
            for notice in warn:
                notice(verdicts)
            patch = verdicts.select(view(verdicts, *options))
            return host.filter(patch.to_series()) if filters else host.with_columns(patch)
        frame = frame.with_columns(**extra) if extra else frame
        if not self._is_native:
            deferred = self._deferred(frame, digits, whole)
            rows = deferred.rows(view, *options, also=extra, owners=owners, filters=filters)
            return rows.drop(extra) if extra else rows
        planned = Planned(frame, self._task, self._model)
        columns = view(planned, *options)
        rows = planned.attach(planned.frame, columns.values())
        own = {name: col(name) for name in host.schema}
        if filters:
            return rows.filter(columns[STAYS]).select(own.values())
        return rows.select(each.alias(name) for name, each in {**own, **columns}.items())

    def _judge(
        self,
        digits: bool = True,
        also: Iterable[str] = (),
        extra: Mapping[str, pl.Expr] | None = None,
    ) -> Judged:
        frame = self._host.take(self._task, also, extra or {})
        return judge(frame, self._by, self._backend, self._host.grains(self._task.columns), digits)

    def _deferred(self, frame: pl.LazyFrame, digits: bool = True, whole: bool = False) -> Deferred:
        return Deferred(
            frame, self._by, partial(judge, backend=self._backend, digits=digits), whole
        )

    def _refuse_overwrite(self, names: Iterable[str], mend: str) -> None:
        for name in names:
            if name in self._host.schema:
                raise OutlierError(f"the frame already has a column {name!r}: {mend}")

    def _spared(self, keep: pl.Expr) -> pl.Expr:
        wanted = "keep must be one Boolean expression, such as pl.col('name') == 'x'"
        if not isinstance(keep, pl.Expr):
            raise OutlierError(f"{wanted}, not {keep!r}")
        try:
            dtypes = pl.LazyFrame(schema=self._host.schema).select(keep).collect_schema().dtypes()
        except pl.exceptions.PolarsError as error:
            raise OutlierError(f"keep: {str(error).splitlines()[0]}") from None
        if dtypes != [pl.Boolean]:
            raise OutlierError(f"{wanted}; this one gives {dtypes}")
        return keep.fill_null(False)


def _fences(batches: Iterable[Judged]) -> pl.DataFrame:
    [verdicts] = batches
    return tables.fences(verdicts.parameters).collect(engine="in-memory")


def _drift(batches: Iterable[Judged], gauge: Gauge) -> pl.DataFrame:
    [verdicts] = batches
    return drift.of_verdicts(verdicts, gauge).collect()


def _cleaned(verdicts: Verdicts, action: Action) -> dict[str, Column]:
    spared = verdicts.column(_SPARED) if _SPARED in verdicts.schema else None
    return cleaning.cleaned(verdicts, action, spared)

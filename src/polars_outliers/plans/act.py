"""What the verbs do with a frame, once there are parameters or a way to learn them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.errors import OutlierError
from polars_outliers.frames.host import Host
from polars_outliers.plans import learn, listing, tables, unjudged
from polars_outliers.plans.attach import Attachment
from polars_outliers.plans.cap import capped, shown_fence
from polars_outliers.plans.learn import Backend, Learned, collect
from polars_outliers.plans.task import Names, Task, select
from polars_outliers.rules.base import SIDES

if TYPE_CHECKING:
    from polars_outliers.plans.direct import DirectFlags

Action = Literal["drop", "cap", "null"]


class Actor:
    """Acts on one frame. With no `model` it learns from that frame, after the arguments pass."""

    def __init__(
        self, host: Host, task: Task, backend: Backend = "auto", model: Learned | None = None
    ) -> None:
        self._host, self._task, self._model = host, task, model
        self._frame = host.frame
        self._kernels = model is None and learn.uses_kernels(host.frame, task, backend)

    def fences(self) -> Any:
        return self._table(tables.fences_table(self._learn()))

    def summary(self) -> Any:
        attachment = Attachment(self._learn(), self._host.schema)
        return self._table(tables.summary_table(self._frame.lazy(), attachment))

    def outliers(self, label: Names | None) -> Any:
        labels = select(label, self._host.schema, "label")
        suspects = None
        if self._direct and isinstance(self._frame, pl.DataFrame):
            flagged = self._direct.flags.select(pl.any_horizontal(pl.all())).to_series()
            suspects = self._frame.with_row_index(listing.ROW).filter(flagged).lazy()
        plan = listing.outliers_table(self._frame.lazy(), self._attachment(), labels, suspects)
        self._warn()
        return plan if isinstance(self._frame, pl.LazyFrame) else self._host.listing(collect(plan))

    def flag(self, suffix: str) -> Any:
        if not isinstance(suffix, str):
            raise OutlierError(f"suffix must be text, not {suffix!r}")
        names = {column + suffix: column for column in self._task.rules}
        self._refuse_overwrite(names, "drop it, or pass another suffix")
        self._warn()
        if self._direct:
            known = dict(zip(names, self._direct.flags, strict=True))
            return self._host.with_columns(pl.DataFrame(known))
        attachment = self._attachment()
        flags = {name: attachment.flag(column) for name, column in names.items()}
        return self._with_columns(attachment.attach, flags)

    def bounds(self) -> Any:
        names = {f"{name}_{side}": (name, side) for name in self._task.rules for side in SIDES}
        self._refuse_overwrite(names, "rename it")
        attachment = self._attachment()
        fences = {
            name: shown_fence(attachment.fences(column), side)
            for name, (column, side) in names.items()
        }
        return self._with_columns(attachment.attach, fences)

    def clean(self, action: Action, keep: pl.Expr | None) -> Any:
        arguments.one_of("action", action, get_args(Action))
        spared = self._spared(keep)
        self._warn()
        source: Attachment | DirectFlags
        if action == "cap":
            source = self._attachment()
            results = {
                name: capped(col(name), source.fences(name), self._host.grain(name))
                for name in self._task.rules
            }
        else:
            source = self._direct or self._attachment()
            flags = {name: source.flag(name) for name in self._task.rules}
            results = {name: pl.when(~flag).then(col(name)) for name, flag in flags.items()}

        def attach(frame: pl.LazyFrame) -> pl.LazyFrame:
            # Before anything is attached, so that `keep` sees the user's columns alone.
            return source.attach(frame if keep is None else frame.with_columns(spared))

        mark = pl.col(f"{PREFIX}spared")
        if action == "drop":
            stays = ~pl.any_horizontal(flags.values())
            stays = stays if keep is None else stays | mark
            rows = attach(self._frame.lazy())
            if isinstance(self._frame, pl.LazyFrame):
                return rows.filter(stays).select(map(col, self._host.schema))
            return self._host.filter(collect(rows.select(stays)).to_series())
        if keep is not None:
            results = {n: pl.when(mark).then(col(n)).otherwise(r) for n, r in results.items()}
        return self._with_columns(attach, results)

    @cached_property
    def _direct(self) -> "DirectFlags | None":
        task, frame = self._task, self._frame
        simple = len(task.checks) == len(task.rules) and not task.fallback
        if not (self._kernels and simple and isinstance(frame, pl.DataFrame) and frame.height):
            return None
        from polars_outliers.plans.direct import DirectFlags

        return DirectFlags(frame, task)

    @cached_property
    def _learned(self) -> Learned:
        return self._direct.learned if self._direct else self._learn()

    def _learn(self) -> Learned:
        """Give the parameters alone, for the verbs that need no flags from the kernels."""
        if self._model is not None:
            return self._model
        measure = learn.measurer(self._frame, self._task, self._kernels)
        learned = learn.learn(self._task, measure, lazy=isinstance(self._frame, pl.LazyFrame))
        return replace(learned, beside=not (self._kernels or self._task.by))

    def _attachment(self) -> Attachment:
        return Attachment(self._learned, self._host.schema)

    def _table(self, plan: pl.LazyFrame) -> Any:
        return plan if isinstance(self._frame, pl.LazyFrame) else self._host.table(collect(plan))

    def _with_columns(
        self, attach: Callable[[pl.LazyFrame], pl.LazyFrame], columns: Mapping[str, pl.Expr]
    ) -> Any:
        rows = attach(self._frame.lazy())
        named = {name: column.alias(name) for name, column in columns.items()}
        if isinstance(self._frame, pl.LazyFrame):
            return rows.select(({name: col(name) for name in self._host.schema} | named).values())
        return self._host.with_columns(collect(rows.select(named.values())))

    def _warn(self) -> None:
        if isinstance(self._frame, pl.DataFrame):
            direct = self._direct
            groups = direct.tally() if direct else unjudged.tally(self._frame, self._learned)
            unjudged.warn(groups, self._task)

    def _refuse_overwrite(self, names: Mapping[str, object], mend: str) -> None:
        for name in names:
            if name in self._host.schema:
                raise OutlierError(f"the frame already has a column {name!r}: {mend}")

    def _spared(self, keep: pl.Expr | None) -> pl.Expr:
        if keep is None:
            return pl.lit(False)
        wanted = "keep must be one Boolean expression, such as pl.col('name') == 'x'"
        if not isinstance(keep, pl.Expr):
            raise OutlierError(f"{wanted}, not {keep!r}")
        try:
            dtypes = self._frame.lazy().select(keep).collect_schema().dtypes()
        except pl.exceptions.PolarsError as error:
            raise OutlierError(f"keep: {str(error).splitlines()[0]}") from None
        if dtypes != [pl.Boolean]:
            raise OutlierError(f"{wanted}; this one gives {dtypes}")
        return keep.fill_null(False).alias(f"{PREFIX}spared")

"""The verbs. Each learns fences from a frame and applies them to that frame."""

from collections.abc import Mapping
from typing import cast

import polars as pl

from polars_outliers.base.arguments import Names
from polars_outliers.base.batches import Batches
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.memory import parse_size
from polars_outliers.engine.call import VerbCall
from polars_outliers.engine.fitting import fit_model
from polars_outliers.engine.judging import BackendName, check_backend
from polars_outliers.engine.task import Fallback, Rules, resolve_task
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.io.frames import adapt
from polars_outliers.model import Frame, Model
from polars_outliers.rules import IQR

_DEFAULT = IQR()


def _call(
    frame: object,
    columns: Names | None,
    by: Names | None,
    rule: Rules,
    backend: BackendName,
    fallback: Fallback,
    order_by: str | None,
    centred: bool = False,
) -> VerbCall:
    adapter = adapt(frame)
    task = resolve_task(adapter.schema, columns, by, rule, fallback, order_by, centred)
    return VerbCall(adapter, task, backend)


def fit(
    frame: object,
    columns: Names | None = None,
    *,
    by: Names | None = None,
    rule: Rules = _DEFAULT,
    backend: BackendName = "auto",
    fallback: Fallback = None,
    order_by: str | None = None,
    memory: str | int | None = None,
) -> Model:
    """Learn fences now, to apply to this frame or others later.

    Parameters
    ----------
    frame
        A Polars DataFrame or LazyFrame, a pandas DataFrame or an Arrow Table.
    columns
        A name, names or a selector. None takes every integer, float and decimal column that is
        neither a key nor a predictor.
    by
        The keys. Each group gets its own fences, and a null key is a group like any other.
    rule
        A rule; a list, of which the tightest fences win; or a dict from column to either.
    backend
        `"polars"` for a native plan, `"numba"` for the kernels. `"auto"` takes the faster, once
        it sees the rows. Rules that Polars can't express always run in the kernels.
    fallback
        `"overall"` judges groups that are too small or unseen by the fences of all rows.
    order_by
        The column that puts each group's rows in order, for windows and fills. Without it, the
        order is that of the rows.
    memory
        A budget such as `"512MiB"`. The frame is then read in several passes and never held
        whole. The result is still exact.

    Examples
    --------
    >>> model = po.fit(pl.DataFrame({"x": [10, 11, 12, 13, 50]}))
    >>> model.flag(pl.DataFrame({"x": [16, 17]}))["x_outlier"].to_list()
    [False, True]
    """
    adapter = adapt(frame)
    task = resolve_task(adapter.schema, columns, by, rule, fallback, order_by)
    check_backend(backend)
    rows = adapter.take(task, (), {}) if adapter.lazy is None else adapter.lazy
    table = Batches.of(rows, None if memory is None else parse_size(memory))
    return Model(fit_model(table, task, backend))


def fences(
    frame: Frame,
    columns: Names | None = None,
    *,
    by: Names | None = None,
    rule: Rules = _DEFAULT,
    backend: BackendName = "auto",
    fallback: Fallback = None,
    order_by: str | None = None,
) -> Frame:
    """Show the fences: a row for each group and column. The arguments are those of `fit`.

    Examples
    --------
    >>> po.fences(pl.DataFrame({"x": [10, 11, 12, 13, 50]})).row(0, named=True)
    {'column': 'x', 'n': 5, 'status': 'ok', 'q1': 11.0, 'q3': 13.0, 'lower': 8.0, 'upper': 16.0}
    """
    return cast(Frame, _call(frame, columns, by, rule, backend, fallback, order_by).fences())


def flag(
    frame: Frame,
    columns: Names | None = None,
    *,
    by: Names | None = None,
    rule: Rules = _DEFAULT,
    backend: BackendName = "auto",
    fallback: Fallback = None,
    order_by: str | None = None,
    suffix: str = "_outlier",
) -> Frame:
    """Add a Boolean column, never null, for each checked one. See `fit` for the arguments.

    Examples
    --------
    >>> po.flag(pl.DataFrame({"x": [10, 11, 12, 13, 50, None]}))["x_outlier"].to_list()
    [False, False, False, False, True, False]
    """
    return cast(Frame, _call(frame, columns, by, rule, backend, fallback, order_by).flag(suffix))


def outliers(
    frame: Frame,
    columns: Names | None = None,
    *,
    by: Names | None = None,
    rule: Rules = _DEFAULT,
    backend: BackendName = "auto",
    fallback: Fallback = None,
    order_by: str | None = None,
    label: Names | None = None,
) -> Frame:
    """List the outlying values, worst first, with the `label` columns of their rows.

    `score` is the signed distance beyond the fence, in units of the rule's spread. `hint` is
    `"total"`, `"infinite"` or `"placeholder"` where there is evidence of that. See `fit` for the
    other arguments.

    Examples
    --------
    >>> po.outliers(pl.DataFrame({"x": [10, 11, 12, 13, 999]})).row(0, named=True)
    {'row': 4, 'column': 'x', 'value': 999.0, 'lower': 8.0, 'upper': 16.0, 'score': 491.5,
     'hint': 'placeholder'}
    """
    return cast(Frame, _call(frame, columns, by, rule, backend, fallback, order_by).outliers(label))


def summary(
    frame: Frame,
    columns: Names | None = None,
    *,
    by: Names | None = None,
    rule: Rules = _DEFAULT,
    backend: BackendName = "auto",
    fallback: Fallback = None,
    order_by: str | None = None,
) -> Frame:
    """Count the missing, unjudged, low and high values of each group and column.

    The arguments are those of `fit`.

    Examples
    --------
    >>> po.summary(pl.DataFrame({"x": [10, 11, 12, 13, 50, None]})).row(0, named=True)
    {'column': 'x', 'status': 'ok', 'rows': 6, 'missing': 1, 'unjudged': 0, 'below': 0, 'above': 1}
    """
    return cast(Frame, _call(frame, columns, by, rule, backend, fallback, order_by).summary())


def clean(
    frame: Frame,
    columns: Names | None = None,
    *,
    action: Action,
    by: Names | None = None,
    rule: Rules = _DEFAULT,
    backend: BackendName = "auto",
    fallback: Fallback = None,
    order_by: str | None = None,
    keep: pl.Expr | None = None,
) -> Frame:
    """Drop the rows that hold an outlier, or give the outliers new values.

    Parameters
    ----------
    columns
        Must be given, here or as the keys of a dict of rules, since IDs are numbers too.
    action
        `"drop"`; `"cap"` at the fence; `"null"`; `"expected"` for the rule's centre; `"previous"`
        for the group's last good value; or `"interpolate"` between its good neighbours.
    keep
        Rows where this is true stay untouched, and still shape the fences. See `fit` for the
        other arguments.

    Examples
    --------
    >>> po.clean(pl.DataFrame({"x": [10, 11, 12, 13, 50]}), "x", action="cap")["x"].to_list()
    [10, 11, 12, 13, 16]
    """
    if columns is None and not isinstance(rule, Mapping):
        raise OutlierError("clean needs columns: name the ones to clean, since IDs are numbers too")
    call = _call(frame, columns, by, rule, backend, fallback, order_by, action == "expected")
    return cast(Frame, call.clean(action, keep))

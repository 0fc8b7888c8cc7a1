"""Fences that were learned once, to apply to any frame."""

import os
from functools import cached_property
from typing import TypeVar, cast

import polars as pl

from polars_outliers.base.arguments import Names, select
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.memory import parse_size
from polars_outliers.engine.call import VerbCall
from polars_outliers.engine.judging import BackendName
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.views import tables
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.io import models
from polars_outliers.io.frames import adapt
from polars_outliers.rules import Rule

# A Polars DataFrame or LazyFrame, a pandas DataFrame or an Arrow Table: results keep the kind.
Frame = TypeVar("Frame")


class Model:
    """The result of `fit` or `load`. Its methods are the verbs, and stream a LazyFrame.

    Examples
    --------
    >>> history = pl.DataFrame({"shop": "a", "x": [10, 11, 12, 13, 50]})
    >>> model = po.fit(history, "x", by="shop")
    >>> today = pl.DataFrame({"shop": ["a", "z"], "x": [99, 99]})
    >>> model.summary(today).select("shop", "status", "above").rows()
    [('a', 'ok', 1), ('z', 'unseen', 0)]
    """

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    def __repr__(self) -> str:
        return f"Model(columns={list(self.columns)}, by={list(self.by)})"

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that are checked."""
        return self.parameters.task.columns

    @property
    def by(self) -> tuple[str, ...]:
        """The keys."""
        return self.parameters.task.by

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns that regression rules depend on."""
        return self.parameters.task.predictors

    @property
    def order_by(self) -> str | None:
        """The column that puts the rows in order."""
        return self.parameters.task.order_by

    @property
    def rules(self) -> dict[str, tuple[Rule, ...]]:
        """The rules of each column."""
        return {column: self.parameters.task.rules[column] for column in self.columns}

    @cached_property
    def fences(self) -> pl.DataFrame:
        """A row for each group and column, as `po.fences` gives."""
        return tables.fences(self.parameters).collect(engine="in-memory")

    def flag(
        self, frame: Frame, *, suffix: str = "_outlier", backend: BackendName = "auto"
    ) -> Frame:
        """Add a Boolean column for each checked one, as `po.flag` does."""
        return cast(Frame, self._call(frame, backend).flag(suffix))

    def outliers(
        self, frame: Frame, *, label: Names | None = None, backend: BackendName = "auto"
    ) -> Frame:
        """List the outlying values, as `po.outliers` does."""
        return cast(Frame, self._call(frame, backend).outliers(label))

    def summary(self, frame: Frame, *, backend: BackendName = "auto") -> Frame:
        """Count what becomes of each group's values, as `po.summary` does."""
        return cast(Frame, self._call(frame, backend).summary())

    def clean(
        self,
        frame: Frame,
        *,
        action: Action,
        columns: Names | None = None,
        keep: pl.Expr | None = None,
        backend: BackendName = "auto",
    ) -> Frame:
        """Drop or replace the outliers, as `po.clean` does.

        `columns` picks some of the model's. It must, if `fit` was given none, since IDs are
        numbers too.
        """
        if columns is None and not self.parameters.task.named:
            raise OutlierError(
                "this model was fitted on every number, and IDs are numbers too: name the ones to "
                f"clean in columns, from {list(self.columns)}"
            )
        model = self if columns is None else self.only(columns)
        return cast(Frame, model._call(frame, backend).clean(action, keep))

    def drift(
        self, frame: Frame, *, memory: str | int | None = None, backend: BackendName = "auto"
    ) -> Frame:
        """Compare each group and column with what it was when the model was fitted.

        `shift` is how far its centre has moved, in fitted spreads, and `ratio` is its spread over
        the fitted one. Groups that the frame lacks are `absent`, and those that the model lacks
        are `new`. With a budget of `memory`, the frame is read at once, in several passes.

        Examples
        --------
        >>> model = po.fit(pl.DataFrame({"x": [10, 11, 12, 13, 50]}))
        >>> today = pl.DataFrame({"x": [10, 14, 18, 22, 26]})
        >>> model.drift(today).select("rows", "shift", "ratio").row(0)
        (5, 3.0, 4.0)
        """
        max_bytes = None if memory is None else parse_size(memory)
        return cast(Frame, self._call(frame, backend).drift(max_bytes))

    def only(self, columns: Names) -> "Model":
        """Give the model of some of the columns.

        Examples
        --------
        >>> po.fit(pl.DataFrame({"id": [1, 2, 3, 4], "x": [10, 11, 12, 13]})).only("x").columns
        ('x',)
        """
        dtypes = self.parameters.task.dtypes
        own = {name: dtypes[name] for name in self.columns}
        if not (chosen := select(columns, own, "columns", holder="model")):
            raise OutlierError(f"columns names none of the model's: {list(own)}")
        return Model(self.parameters.only(chosen))

    def bounds(self, frame: Frame, *, backend: BackendName = "auto") -> Frame:
        """Add each row's fences, as `<column>_lower` and `<column>_upper`.

        Examples
        --------
        >>> po.fit(pl.DataFrame({"x": [10, 11, 12, 13, 50]})).bounds(pl.DataFrame({"x": 7})).rows()
        [(7, 8.0, 16.0)]
        """
        return cast(Frame, self._call(frame, backend).bounds())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one Parquet file, which appears whole or not at all."""
        models.write(self.parameters, path)

    def _call(self, frame: object, backend: BackendName) -> VerbCall:
        adapter = adapt(frame)
        self.parameters.task.check_frame(adapter.schema)
        return VerbCall(adapter, self.parameters, backend)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is run as code.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "model.parquet"
    >>> po.fit(pl.DataFrame({"x": [10, 11, 12, 13, 50]})).save(path)
    >>> po.load(path).fences["upper"].item()
    16.0
    """
    return Model(models.read(path))

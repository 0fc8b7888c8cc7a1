"""Fences that were learned once, to apply to any frame."""

import os
from functools import cached_property
from typing import TypeVar, cast

import polars as pl

from polars_outliers import storage
from polars_outliers.frames.hosting import host
from polars_outliers.plans.act import Action, Actor
from polars_outliers.plans.learn import Learned, collect
from polars_outliers.plans.tables import fences_table
from polars_outliers.plans.task import Names
from polars_outliers.rules import Rule

# A Polars DataFrame or LazyFrame, a pandas DataFrame or an Arrow Table: results keep the kind.
Frame = TypeVar("Frame")


class Model:
    """The result of `fit` or `load`. Its methods are the verbs, as native plans that stream.

    Examples
    --------
    >>> history = pl.DataFrame({"shop": "a", "x": [10, 11, 12, 13, 50]})
    >>> model = po.fit(history, "x", by="shop")
    >>> today = pl.DataFrame({"shop": ["a", "z"], "x": [99, 99]})
    >>> model.summary(today).select("shop", "status", "above").rows()
    [('a', 'ok', 1), ('z', 'unseen', 0)]
    """

    def __init__(self, learned: Learned) -> None:
        self._learned = learned

    def __repr__(self) -> str:
        return f"Model(columns={list(self.columns)}, by={list(self.by)})"

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that are checked."""
        return tuple(self._learned.task.rules)

    @property
    def by(self) -> tuple[str, ...]:
        """The keys."""
        return self._learned.task.by

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns that regression rules depend on."""
        return self._learned.task.predictors

    @property
    def rules(self) -> dict[str, tuple[Rule, ...]]:
        """The rules of each column."""
        return {column: tuple(rules) for column, rules in self._learned.task.rules.items()}

    @cached_property
    def fences(self) -> pl.DataFrame:
        """A row for each group and column, as `po.fences` gives."""
        return collect(fences_table(self._learned))

    def flag(self, frame: Frame, *, suffix: str = "_outlier") -> Frame:
        """Add a Boolean column for each checked one, as `po.flag` does."""
        return cast(Frame, self._actor(frame).flag(suffix))

    def outliers(self, frame: Frame, *, label: Names | None = None) -> Frame:
        """List the outlying values, as `po.outliers` does."""
        return cast(Frame, self._actor(frame).outliers(label))

    def summary(self, frame: Frame) -> Frame:
        """Count what becomes of each group's values, as `po.summary` does."""
        return cast(Frame, self._actor(frame).summary())

    def clean(self, frame: Frame, *, action: Action, keep: pl.Expr | None = None) -> Frame:
        """Drop, cap or null the outliers of every column of the model, as `po.clean` does."""
        return cast(Frame, self._actor(frame).clean(action, keep))

    def bounds(self, frame: Frame) -> Frame:
        """Add each row's fences, as `<column>_lower` and `<column>_upper`.

        Examples
        --------
        >>> po.fit(pl.DataFrame({"x": [10, 11, 12, 13, 50]})).bounds(pl.DataFrame({"x": 7})).rows()
        [(7, 8.0, 16.0)]
        """
        return cast(Frame, self._actor(frame).bounds())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one Parquet file, which appears whole or not at all."""
        storage.write(self._learned, path)

    def _actor(self, frame: object) -> Actor:
        hosted = host(frame)
        self._learned.task.check_frame(hosted.schema)
        return Actor(hosted, self._learned.task, model=self._learned)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is run as code.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "model.parquet"
    >>> po.fit(pl.DataFrame({"x": [10, 11, 12, 13, 50]})).save(path)
    >>> po.load(path).fences["upper"].item()
    16.0
    """
    return Model(storage.read(path))

"""A transformer that caps or replaces outliers."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, Self, get_args

import narwhals as nw
import polars as pl
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from polars_outliers import verbs
from polars_outliers.base import arguments
from polars_outliers.base.arguments import Names
from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.task import Fallback, Rules
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.rules import IQR
from polars_outliers.sklearn.inputs import FLOATS


class OutlierCapper(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Cap values at fences that are learned from the training rows alone.

    A frame comes back as its own kind with every column, keys included, and an array as an array
    of floats. Missing values pass through.

    Parameters
    ----------
    columns
        Names, positions or a Polars selector. None takes every numeric column that is neither a
        key nor a predictor. The columns of an array are named `x0`, `x1` and so on.
    by
        The keys, as names or positions. Each group gets its own fences.
    rule
        A rule, a list of rules or a dict of either by column. None is `po.IQR()`.
    fallback
        `"overall"` caps groups that are too small or unseen at the fences of all training rows.
    action
        In place of `"cap"`, any action of `po.clean` that keeps every row.
    order_by
        The name or position of the time. Windows and fills use the rows that are transformed.

    Attributes
    ----------
    model_
        The fitted `po.Model`. `model_.fences` shows the fences.

    Examples
    --------
    >>> capper = OutlierCapper().fit([[10], [11], [12], [13], [50]])
    >>> capper.transform([[0], [12], [99]]).ravel().tolist()
    [8.0, 12.0, 16.0]
    """

    def __init__(
        self,
        columns: Names | int | Iterable[int] | None = None,
        *,
        by: Names | int | Iterable[int] | None = None,
        rule: Rules | None = None,
        fallback: Fallback = None,
        action: Action = "cap",
        order_by: str | int | None = None,
    ) -> None:
        self.columns = columns
        self.by = by
        self.rule = rule
        self.fallback = fallback
        self.action = action
        self.order_by = order_by

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the fences. `y` is ignored."""
        # A transformer can't drop rows, since `y` would keep them.
        arguments.one_of("action", self.action, [a for a in get_args(Action) if a != "drop"])
        frame = self._named(X, reset=True)
        rule = IQR() if self.rule is None else self.rule
        if isinstance(rule, Mapping):
            rule = {self._by_name(column, "rule"): entry for column, entry in rule.items()}
        self.model_ = verbs.fit(
            frame,
            self._by_name(self.columns, "columns"),
            by=self._by_name(self.by, "by"),
            rule=rule,
            fallback=self.fallback,
            order_by=self._by_name(self.order_by, "order_by"),
        )
        return self

    def transform(self, X: Any) -> Any:
        """Return `X` with new values for its outliers."""
        check_is_fitted(self, "model_")
        capped = self.model_.clean(
            self._named(X, reset=False), action=self.action, columns=self.model_.columns
        )
        if not _is_frame(X):
            return capped.to_numpy(writable=True)
        # scikit-learn would convert between libraries through one array, which loses the types.
        chosen = getattr(self, "_sklearn_output_config", {})
        library = chosen.get("transform", get_config()["transform_output"])
        if library in ("pandas", "polars"):
            result = nw.from_native(capped, eager_only=True)
            return result.to_pandas() if library == "pandas" else result.to_polars()
        names = nw.from_native(X).columns
        return capped if all(isinstance(name, str) for name in names) else _renamed(capped, names)

    def _named(self, X: Any, reset: bool) -> Any:
        """Check `X` as scikit-learn does, and give it as a frame with the names of the fit."""
        if isinstance(X, pl.LazyFrame):
            raise OutlierError("X is a LazyFrame: collect it, or use po.fit, which stays lazy")
        if _is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = validate_data(self, X, reset=reset, dtype=FLOATS, ensure_all_finite=False)
            X = pl.from_numpy(X, orient="row")
        return _renamed(X, self._features())

    def _features(self) -> list[str]:
        unnamed = (f"x{i}" for i in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", unnamed))

    def _by_name(self, columns: Any, argument: str) -> Any:
        """Replace positions by names."""
        if isinstance(columns, Integral) and not isinstance(columns, bool):
            if not -self.n_features_in_ <= int(columns) < self.n_features_in_:
                raise OutlierError(
                    f"{argument} names position {columns}, but X has {self.n_features_in_} columns"
                )
            return self._features()[int(columns)]
        if isinstance(columns, Iterable) and not isinstance(columns, str):
            return [self._by_name(column, argument) for column in columns]
        return columns

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_frame(X: Any) -> bool:
    return bool(nw.dependencies.is_into_dataframe(X))


def _renamed(frame: Any, names: Iterable[str]) -> Any:
    found = nw.from_native(frame)
    changes = {old: new for old, new in zip(found.columns, names, strict=True) if old != new}
    return found.rename(changes).to_native() if changes else frame

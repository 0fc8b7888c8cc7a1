"""The columns that an argument names."""

import difflib
from collections.abc import Container, Iterable, Mapping

import polars as pl

from polars_outliers.base.columns import PREFIX
from polars_outliers.base.errors import OutlierError

Names = str | pl.Expr | Iterable[str | pl.Expr]
Schema = Mapping[str, pl.DataType]


def select(
    names: Names | None,
    schema: Schema,
    argument: str,
    taken: Container[str] = (),
    holder: str = "frame",
) -> tuple[str, ...]:
    """Expand names and selectors. Selectors pass over the columns that are `taken`."""
    if names is None:
        return ()
    single = isinstance(names, str | pl.Expr) or not isinstance(names, Iterable)
    found: list[str] = []
    for entry in [names] if single else list(names):  # type: ignore[arg-type]
        if isinstance(entry, str):
            found.append(require(entry, schema, argument, holder))
        elif isinstance(entry, pl.Expr) and entry.meta.is_column_selection():
            try:
                matches = pl.LazyFrame(schema=schema).select(entry).collect_schema().names()
            except pl.exceptions.PolarsError as error:
                raise OutlierError(f"{argument}: {str(error).splitlines()[0]}") from None
            found.extend(name for name in matches if name not in taken)
        else:
            raise OutlierError(f"{argument} takes column names or a selector, not {entry!r}")
    return tuple(dict.fromkeys(found))


def require(name: str, schema: Schema, argument: str, holder: str = "frame") -> str:
    """Refuse a name that the frame doesn't have."""
    if name not in schema:
        close = difflib.get_close_matches(str(name), list(schema), n=1)
        mend = f"did you mean {close[0]!r}?" if close else f"it has {list(schema)[:20]}"
        raise OutlierError(f"{argument} names {name!r}, which is not in the {holder}: {mend}")
    return name


def refuse_working_names(schema: Schema) -> None:
    """Refuse a frame whose columns could be taken for ours."""
    for name in schema:
        if name.startswith(PREFIX):
            raise OutlierError(
                f"column names that start with {PREFIX} are reserved: rename {name!r}"
            )

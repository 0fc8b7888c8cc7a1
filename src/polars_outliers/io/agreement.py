"""One type for a column that files type differently, in which every value survives."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io.buckets import Place


def candidates(dtypes: Sequence[pl.DataType]) -> list[pl.DataType]:
    """Give the types that might serve for all, best first."""
    own = [dtype for dtype in dict.fromkeys(dtypes) if dtype != pl.Null] or [pl.Null()]
    if len(own) > 1 and all(_kinds(dtype) == _kinds(pl.String()) for dtype in own):
        return [pl.String()]
    with suppress(pl.exceptions.PolarsError):
        empty = [pl.DataFrame(schema={"": dtype}) for dtype in own]
        wide = pl.concat(empty, how="vertical_relaxed").dtypes[0]
        # Hardly any program but Polars reads integers of 128 bits.
        if wide != pl.Int128 and all(_are_akin(dtype, wide) for dtype in own):
            return list(dict.fromkeys([wide, *own]))
    return own


def agree(name: str, files: Mapping[pl.DataType, Mapping[Place, pl.LazyFrame]]) -> pl.DataType:
    """Choose a type that holds the values of the files of each type, or name two that have none."""

    def misfits(wanted: pl.DataType) -> Iterator[tuple[Place, pl.DataType]]:
        for dtype, own in files.items():
            if (test := survives(name, dtype, wanted)) is not None:
                fits = pl.concat(rows.select(test) for rows in own.values()).collect().to_series()
                yield from ((path, dtype) for path in compress(own, ~fits))

    found = [(next(iter(own)), dtype) for dtype, own in files.items() if dtype != pl.Null]
    for dtype in candidates(list(files)):
        if (misfit := next(misfits(dtype), None)) is None:
            return dtype
        found.insert(0, misfit)
    one, other = found[0], next(each for each in found if each[1] != found[0][1])
    raise OutlierError(
        f"column {name!r} is {one[1]} in {one[0]} but {other[1]} in {other[0]}, and no type holds "
        f"the values of both: give it one type, or read the files apart"
    )


def survives(name: str, dtype: pl.DataType, wanted: pl.DataType) -> pl.Expr | None:
    """Give the test that a column's values all come back from a type, or None if any would."""
    if dtype in (wanted, pl.Null) or (wanted == pl.Float64 and dtype in (pl.Float32, pl.Int32)):
        return None
    if not _are_akin(dtype, wanted):
        return col(name).is_null().all()
    return (
        col(name).cast(wanted, strict=False).cast(dtype, strict=False).eq_missing(col(name)).all()
    )


def conform(name: str, dtype: pl.DataType | None, wanted: pl.DataType | None) -> pl.Expr:
    """Give a column, which a file may lack, in the type that was agreed. Without one, as text."""
    if dtype is None or (wanted is not None and not _are_akin(dtype, wanted)):
        return pl.lit(None, wanted or pl.String).alias(name)
    if wanted is None:
        return as_text(name, dtype)
    # The values are known to fit, and a strict cast would refuse a struct that gains a field.
    return col(name) if dtype == wanted else col(name).cast(wanted, strict=False)


def as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    """Spell a column's values in full, whatever their type: bytes in hex, and nesting as JSON."""
    if dtype.is_nested():  # Polars' own JSON has no spelling for bytes or infinities.
        return col(name).map_batches(_as_json, pl.String, is_elementwise=True)
    if dtype == pl.Binary:
        return col(name).bin.encode("hex")
    return col(name).dt.to_string("iso") if dtype == pl.Duration else col(name).cast(pl.String)


def has_bytes(dtype: pl.DataType) -> bool:
    """Tell whether a type holds bytes, at any depth."""
    return pl.Binary in _kinds(dtype).values()


def any_float(values: pl.Expr, dtype: Any, test: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """Tell whether any float of a column passes a test, at any depth."""
    if isinstance(dtype, pl.Struct):
        found = (any_float(values.struct.field(f.name), f.dtype, test) for f in dtype.fields)
        return pl.any_horizontal(False, *found)
    if isinstance(dtype, pl.List | pl.Array):
        return any_float(values.explode(), dtype.inner, test)
    return test(values).any() if dtype.is_float() else pl.lit(False)


def _as_json(values: pl.Series) -> pl.Series:
    def spell(value: object) -> str:
        return value.hex() if isinstance(value, bytes) else str(value)

    encode = json.JSONEncoder(default=spell, ensure_ascii=False).encode
    texts = (None if one is None else encode(one) for one in values.to_list())
    return pl.Series(texts, dtype=pl.String)


def _are_akin(one: pl.DataType, other: pl.DataType) -> bool:
    """Tell whether a cast keeps the meaning: a number never becomes text, nor a time a date."""
    theirs = _kinds(other)
    return one == other or all(theirs.get(at, kind) == kind for at, kind in _kinds(one).items())


def _kinds(dtype: pl.DataType, at: tuple[str, ...] = ()) -> dict[tuple[str, ...], object]:
    """Give the kind of value at each place in a type."""
    kinds: dict[tuple[str, ...], object] = {at: dtype.base_type()}
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            kinds |= _kinds(field.dtype, (*at, field.name))  # type: ignore[arg-type]
    elif isinstance(dtype, pl.List | pl.Array):
        kinds = {at: pl.List} | _kinds(dtype.inner, (*at, ""))  # type: ignore[arg-type]
    elif isinstance(dtype, pl.Map):
        kinds |= _kinds(pl.Struct({"key": dtype.key, "value": dtype.value}), (*at, ""))
    elif isinstance(dtype, pl.Datetime):
        kinds[at] = "instant" if dtype.time_zone else "local time"
    elif dtype.is_numeric():
        kinds[at] = "number"
    elif dtype in (pl.Categorical, pl.Enum):
        kinds[at] = pl.String
    return {} if dtype == pl.Null else kinds

"""Models as Parquet files. docs/models.md describes the format."""

import hashlib
import io
import json
import os
from typing import Any

import polars as pl

from polars_outliers.base import status, unstable
from polars_outliers.base.columns import PREFIX
from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.formulas import parameter
from polars_outliers.engine.judging import blank
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.task import Task
from polars_outliers.io.atomic import replacing
from polars_outliers.io.buckets import place
from polars_outliers.rules import codec

FORMAT_VERSION = 3
_KEY = "polars_outliers"
# Stands in for the checksum while that is taken over the whole file.
_BLANK = b"sha256:" + b"0" * 64
# What version 1 leaves unsaid. It has no median for the rules that judge without one.
_VERSION_1 = {
    "order_by": None,
    "named": True,
    "centred": False,
    "chosen": None,
    "statuses": ["ok", "fallback", "too_small", "zero_spread", "singular", "poor_fit", "unseen"],
}


def write(parameters: Parameters, path: str | os.PathLike[str]) -> None:
    """Save a model: its groups, then the row for unseen ones."""
    task = parameters.task
    inputs = [name for name in task.dtypes if name not in task.by]
    columns = [
        key.extend_constant(None, 1).alias(key.name.removeprefix(PREFIX)) for key in parameters.keys
    ]
    for i, (name, rules) in enumerate(task.rules.items()):
        table = parameters.tables[name]
        # Without keys there is no unseen group, and its row repeats the one that there is.
        table = table if parameters.has_unseen else pl.concat([table, table])
        for j in range(len(rules)):
            start = parameter("", j, "")
            own = (s.alias(s.name.removeprefix(start)) for s in table if s.name.startswith(start))
            columns.append(pl.DataFrame(own).to_struct(f"check{i}_{j}"))
    # All-null columns carry the types, which Parquet then keeps exactly.
    types = {f"type{i}": pl.lit(None, task.dtypes[name]) for i, name in enumerate(inputs)}
    description = {
        "version": FORMAT_VERSION,
        "by": task.by,
        "inputs": inputs,
        "statuses": status.NAMES,
        "rules": [[column, list(map(codec.encode, rules))] for column, rules in task.rules.items()],
        **{
            name: getattr(task, name)
            for name in ("fallback", "order_by", "named", "centred", "chosen")
        },
    }
    buffer = io.BytesIO()
    metadata = {_KEY: json.dumps(description), f"{_KEY}.checksum": _BLANK.decode()}
    unstable.sink_parquet_as(pl.LazyFrame(columns).with_columns(**types), buffer, metadata)
    content = buffer.getvalue()
    with replacing(path) as temporary:
        temporary.write_bytes(_swap(content, _BLANK, _checksum(content)))


def read(path: str | os.PathLike[str]) -> Parameters:
    """Open a saved model, or say why it can't be."""
    name = repr(os.fspath(path))
    try:
        content = place(path).read_bytes()
        metadata = unstable.read_parquet_metadata(content)
    except OSError as error:
        raise OutlierError(f"can't read the model {name}: {error.strerror or error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise OutlierError(f"{name} is not a saved model, or is damaged") from None
    if _KEY not in metadata:
        raise OutlierError(f"{name} is a Parquet file, but not a saved model")
    damaged = OutlierError(f"the model {name} is damaged: restore it, or fit it again")
    try:
        description = json.loads(metadata[_KEY])
        newer = description["version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if newer:
        raise OutlierError(
            f"the model {name} has format version {description['version']}, which is newer than "
            f"this release reads ({FORMAT_VERSION}): upgrade polars-outliers"
        )
    stored = metadata.get(f"{_KEY}.checksum", "none").encode()
    if stored != _checksum(_swap(content, stored, _BLANK)):
        raise damaged
    return _parameters(_VERSION_1 | description, pl.read_parquet(io.BytesIO(content)))


def _parameters(description: dict[str, Any], saved: pl.DataFrame) -> Parameters:
    by, schema = tuple(description["by"]), saved.schema
    dtypes = {name: schema[f"key{i}"] for i, name in enumerate(by)}
    dtypes |= {name: schema[f"type{i}"] for i, name in enumerate(description["inputs"])}
    rules = {name: tuple(map(codec.decode, rules)) for name, rules in description["rules"]}
    options = {name: description[name] for name in ("fallback", "order_by", "named", "centred")}
    task = Task(rules, by, dtypes, **options, chosen=tuple(description["chosen"] or ()) or None)
    codes = pl.Series(list(map(status.NAMES.index, description["statuses"])), dtype=pl.UInt8)
    # A parameter that an older version lacks is null, and the rule then does without it.
    tables = {name: table.clear() for name, table in blank(task).tables.items()}
    for i, (name, own) in enumerate(rules.items()):
        columns = [
            (codes[each] if each.name == "status" else each).alias(parameter("", j, each.name))
            for j in range(len(own))
            for each in saved[f"check{i}_{j}"].struct.unnest()
        ]
        stored = pl.DataFrame(columns)
        lacking = [field for field in tables[name].columns if field not in stored]
        if lacking and description["version"] == FORMAT_VERSION:
            raise OutlierError(
                f"the model says that it has format version {FORMAT_VERSION}, but lacks "
                f"{lacking[0].rpartition('.')[2]!r} for the column {name!r}: fit it again"
            )
        table = pl.concat([tables[name], stored], how="diagonal_relaxed")
        tables[name] = table if by else table.head(1)
    keys = pl.DataFrame({key: saved[f"key{i}"].head(-1) for i, key in enumerate(task.keys)})
    return Parameters(task, keys, tables, has_unseen=bool(by))


def _checksum(content: bytes) -> bytes:
    return b"sha256:" + hashlib.sha256(content).hexdigest().encode()


def _swap(content: bytes, old: bytes, new: bytes) -> bytes:
    """Replace the last `old`, which is the one in the footer."""
    head, _, tail = content.rpartition(old)
    return head + new + tail

"""Models as Parquet files. docs/models.md describes the format."""

import hashlib
import io
import json
import os
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from polars_outliers.base.atomic import replacing
from polars_outliers.base.columns import PREFIX
from polars_outliers.base.errors import OutlierError
from polars_outliers.plans.learn import Learned
from polars_outliers.plans.task import Task, as_rules
from polars_outliers.rules import RULES, Rule

FORMAT_VERSION = 1
_KEY = "polars_outliers"
# Stands in for the checksum while that is taken over the whole file.
_BLANK = b"sha256:" + b"0" * 64
_TIMES: dict[str, Any] = {"datetime": datetime, "date": date, "time": time}


def write(learned: Learned, path: str | os.PathLike[str]) -> None:
    """Save a model: its groups, then the row for unseen ones."""
    task = learned.task
    assert learned.unseen is not None
    table = pl.concat([learned.groups.lazy().collect(), learned.unseen], how="diagonal")
    # All-null columns carry the types, which Parquet then keeps exactly.
    types = {f"type{i}": pl.lit(None, task.dtypes[name]) for i, name in enumerate(task.inputs)}
    table = table.rename(lambda name: name.removeprefix(PREFIX)).with_columns(**types)
    description = {
        "version": FORMAT_VERSION,
        "by": task.by,
        "inputs": task.inputs,
        "fallback": task.fallback,
        "rules": [[column, list(map(_describe, rules))] for column, rules in task.rules.items()],
    }
    buffer = io.BytesIO()
    metadata = {_KEY: json.dumps(description), f"{_KEY}.checksum": _BLANK.decode()}
    table.write_parquet(buffer, metadata=metadata)
    content = buffer.getvalue()
    with replacing(path) as temporary:
        temporary.write_bytes(_swap(content, _BLANK, _checksum(content)))


def read(path: str | os.PathLike[str]) -> Learned:
    """Open a saved model, or say why it can't be."""
    name = repr(os.fspath(path))
    try:
        content = Path(path).read_bytes()
        metadata = pl.read_parquet_metadata(io.BytesIO(content))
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
    return _learned(description, pl.read_parquet(io.BytesIO(content)))


def _learned(description: dict[str, Any], table: pl.DataFrame) -> Learned:
    by = tuple(description["by"])
    dtypes = {name: table.schema[f"key{i}"] for i, name in enumerate(by)}
    dtypes |= {name: table.schema[f"type{i}"] for i, name in enumerate(description["inputs"])}
    rules = {name: as_rules(list(map(_rebuild, rules))) for name, rules in description["rules"]}
    task = Task(rules, by, dtypes, description["fallback"])
    table = table.rename(lambda name: PREFIX + name)
    checks = [check.name for check in task.checks]
    return Learned(task, table.select(*task.keys, *checks).head(-1), table.select(checks).tail(1))


def _checksum(content: bytes) -> bytes:
    return b"sha256:" + hashlib.sha256(content).hexdigest().encode()


def _swap(content: bytes, old: bytes, new: bytes) -> bytes:
    """Replace the last `old`, which is the one in the footer."""
    head, _, tail = content.rpartition(old)
    return head + new + tail


def _describe(rule: Rule) -> dict[str, Any]:
    kind = type(rule).__name__
    if RULES.get(kind) is not type(rule):
        raise OutlierError(f"a model with the rule {kind} can't be saved: only built-in rules can")
    return {"rule": kind, **{name: _encode(value) for name, value in vars(rule).items()}}


def _rebuild(description: dict[str, Any]) -> Rule:
    kind = description.pop("rule")
    if kind not in RULES:
        raise OutlierError(f"the model uses the rule {kind!r}: upgrade polars-outliers")
    return RULES[kind](**{name: _decode(value) for name, value in description.items()})


def _encode(value: object) -> object:
    if isinstance(value, timedelta):
        return {"microseconds": value // timedelta(microseconds=1)}
    for name, kind in _TIMES.items():
        if isinstance(value, kind):
            return {name: value.isoformat()}
    return value


def _decode(value: object) -> object:
    if not isinstance(value, dict):
        return value
    [(kind, text)] = value.items()
    return _TIMES[kind].fromisoformat(text) if kind in _TIMES else timedelta(microseconds=text)

"""Rules as text, for the command and job files, and as JSON, for saved models."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

from polars_outliers.base.errors import OutlierError
from polars_outliers.rules import RULES, Rule

# [COLUMN=]NAME[:OPTION=VALUE,...]
_SPEC = re.compile(r"(?:(?P<column>.+?)=)??(?P<name>[A-Za-z_-]+)(?::(?P<settings>.*))?")
_WORDS = {"none": None, "true": True, "false": False}
_TIMES: dict[str, Any] = {"datetime": datetime, "date": date, "time": time}


class RuleSpec(NamedTuple):
    """A rule as it was written: the column that it names, if any, its kind and its options."""

    column: str | None
    kind: type[Rule]
    options: dict[str, Any]


def spelled(kind: type[Rule]) -> str:
    """Name a kind of rule in text: AdjustedIQR is adjusted-iqr."""
    return re.sub("(?<=[a-z])(?=[A-Z])", "-", kind.__name__).lower()


def options_of(kind: Any) -> dict[str, "dataclasses.Field[Any]"]:
    """Give the options of a rule, or of a kind of rule."""
    return {field.name: field for field in dataclasses.fields(kind) if field.init}


def parse(text: str, resolve: Callable[[str], str] = str) -> RuleSpec:
    """Read `[COLUMN=]RULE[:OPTION=VALUE,...]`. Names of columns pass through `resolve`."""
    match = _SPEC.fullmatch(text.strip())
    kinds = {name.lower(): kind for name, kind in RULES.items()}
    kind = match and kinds.get(re.sub("[-_]", "", match["name"]).lower())
    if not match or not kind:
        known = ", ".join(map(spelled, RULES.values()))
        raise OutlierError(f"{text!r} names no rule: choose from {known}")
    options: dict[str, Any] = {}
    for setting in filter(None, (match["settings"] or "").split(",")):
        key, equals, value = map(str.strip, setting.partition("="))
        key = key.replace("-", "_")
        if not equals or key not in options_of(kind):
            known = ", ".join(f"{name}=" for name in options_of(kind))
            raise OutlierError(f"the rule {spelled(kind)} takes {known}, not {setting!r}")
        if key == "on" or (key == "log" and not isinstance(parse_value(value), bool)):
            earlier = options.get(key)
            options[key] = [*(earlier if isinstance(earlier, list) else ()), resolve(value)]
        else:
            options[key] = parse_value(value)
    return RuleSpec(match["column"] and resolve(match["column"]), kind, options)


def parse_value(text: str) -> object:
    """Read an option as the first thing it can be. The rule refuses what it can't use."""
    for read in int, float, date.fromisoformat, datetime.fromisoformat, time.fromisoformat:
        with suppress(ValueError):
            return read(text)
    return _WORDS.get(text.lower(), text)


def describe(rule: Any) -> str:
    """Write a rule as `parse` takes it, without the options that have their defaults."""
    settings = []
    for key, field in options_of(rule).items():
        value = getattr(rule, key)
        # The default of `min_rows` follows from the other options.
        is_derived = key == "min_rows" and dataclasses.replace(rule, min_rows=field.default) == rule
        if value != field.default and not is_derived:
            values = value if isinstance(value, tuple) else [value]
            settings += [f"{key}={str(v).lower() if isinstance(v, bool) else v}" for v in values]
    return spelled(type(rule)) + ":" * bool(settings) + ",".join(settings)


def encode(rule: Rule) -> dict[str, Any]:
    """Give a rule as a JSON object."""
    kind = type(rule).__name__
    if RULES.get(kind) is not type(rule):
        raise OutlierError(f"a model with the rule {kind} can't be saved: only built-in rules can")
    return {"rule": kind, **{name: _to_json(getattr(rule, name)) for name in options_of(rule)}}


def decode(encoded: Mapping[str, Any]) -> Rule:
    """Build a rule from what `encode` gave."""
    options = {name: _from_json(value) for name, value in encoded.items() if name != "rule"}
    kind = RULES.get(encoded["rule"])
    if kind is None or not options.keys() <= options_of(kind).keys():
        raise OutlierError(f"the model uses the rule {encoded['rule']!r}: upgrade polars-outliers")
    return kind(**options)


def _to_json(value: object) -> object:
    if isinstance(value, timedelta):
        return {"microseconds": value // timedelta(microseconds=1)}
    for name, kind in _TIMES.items():
        if isinstance(value, kind):
            return {name: value.isoformat()}
    return value


def _from_json(value: object) -> object:
    if not isinstance(value, dict):
        return value
    [(kind, text)] = value.items()
    return _TIMES[kind].fromisoformat(text) if kind in _TIMES else timedelta(microseconds=text)

"""From `--rule` and its options to rules."""

import dataclasses
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

from polars_outliers.base.errors import OutlierError
from polars_outliers.cli.options import RuleOptions
from polars_outliers.files.names import resolve, resolve_all
from polars_outliers.rules import RULES, Rule

# [COLUMN=]NAME[:OPTION=VALUE,...]
_SPEC = re.compile(r"(?:(?P<column>.+?)=)??(?P<name>[A-Za-z_-]+)(?::(?P<settings>.*))?")
_WORDS = re.compile("[a-z](?=[A-Z])")
_KINDS = {name.lower(): kind for name, kind in RULES.items()}


def spelled(kind: type[Rule]) -> str:
    """Name a rule as the command does: AdjustedIQR is adjusted-iqr."""
    return "zscore" if kind.__name__ == "ZScore" else _WORDS.sub(r"\g<0>-", kind.__name__).lower()


def build_rules(options: RuleOptions, names: Collection[str]) -> dict[str | None, list[Rule]]:
    """Return each column's own rules, and under None those for every column."""
    shared = {key: value for key, value in vars(options).items() if value is not None}
    shared.pop("rule", None)
    shared |= {key: _value(shared[key]) for key in ("lower", "upper") if key in shared}
    if "on" in shared:
        shared["on"] = resolve_all(options.on, names)
    default = "iqr" if not options.on else "robust-fit" if options.trim is None else "trim-fit"
    specs = [
        each
        for spec in options.rule or [default]
        for each in ([spec] if re.search("[:=]", spec) else spec.split(","))
    ]

    rules: dict[str | None, list[Rule]] = {}
    unused = set(shared)
    for spec in specs:
        match = _SPEC.fullmatch(spec.strip())
        kind = match and _KINDS.get(re.sub("[-_]", "", match["name"]).lower())
        if not match or not kind:
            known = ", ".join(map(spelled, RULES.values()))
            raise OutlierError(f"--rule {spec!r} names no rule: choose from {known}")
        own = _settings(match["settings"] or "", kind, names)
        given = {key: value for key, value in shared.items() if key in _fields(kind)}
        unused -= set(given)
        for key, field in _fields(kind).items():
            if field.default is dataclasses.MISSING and key not in given | own:
                raise OutlierError(f"the rule {spelled(kind)} needs {_flag(key)}")
        column = match["column"] and resolve(match["column"], names)
        rules.setdefault(column, []).append(kind(**(given | own)))
    for key in sorted(unused):
        takers = " or ".join(spelled(kind) for kind in RULES.values() if key in _fields(kind))
        mend = "add --on" if key in ("trim", "cutoff", "seed") and not options.on else "add --rule"
        raise OutlierError(f"{_flag(key)} is an option of {takers}: {mend}, or leave it out")
    return rules


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _fields(kind: Any) -> dict[str, "dataclasses.Field[Any]"]:
    return {field.name: field for field in dataclasses.fields(kind) if field.init}


def _settings(text: str, kind: type[Rule], names: Collection[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for setting in filter(None, text.split(",")):
        key, equals, value = map(str.strip, setting.partition("="))
        key = key.replace("-", "_")
        if not equals or key not in _fields(kind):
            known = ", ".join(f"{name}=" for name in _fields(kind))
            raise OutlierError(f"the rule {spelled(kind)} takes {known}, not {setting!r}")
        if key == "on":
            settings[key] = [*settings.get(key, ()), resolve(value, names)]
        else:
            settings[key] = _value(value)
    return settings


def _value(text: str) -> object:
    """Read a setting as the first thing it can be. The rule refuses what it can't use."""
    for parse in int, float, date.fromisoformat, datetime.fromisoformat, time.fromisoformat:
        with suppress(ValueError):
            return parse(text)
    return None if text.lower() == "none" else text


def describe(rule: Any) -> str:
    """Write a rule as `--rule` takes it, without the options that have their defaults."""
    settings = []
    for key, field in _fields(rule).items():
        value = getattr(rule, key)
        # The default of `min_rows` follows from the other options.
        is_derived = key == "min_rows" and dataclasses.replace(rule, min_rows=field.default) == rule
        if value != field.default and not is_derived:
            values = value if isinstance(value, tuple | list) else [value]
            settings += [f"{key}={each}" for each in values]
    return spelled(type(rule)) + ":" * bool(settings) + ",".join(settings)

"""Job files, and how their settings meet the options that were typed."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from polars_outliers.base.errors import OutlierError
from polars_outliers.cli.options import Choice, RuleOptions, fit_spec, flag
from polars_outliers.engine.task import resolve_task
from polars_outliers.io.buckets import place
from polars_outliers.model import load

_PATHS = ("model", "output", "changes", "report", "findings")
_KEYS = ("by", "order_by", "fallback")
# What a model is learned by. Once there is one, these have done their work.
_LEARNING = {*vars(Choice()), *vars(RuleOptions())} - {"columns", "label"}


def _read_settings(path: Path, options: Mapping[str, Any], command: str) -> dict[str, Any]:
    """Give a file's settings as they would be typed. `options` are those of all commands."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise OutlierError(f"{path} is not a TOML file: {error}") from None
    settings: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if key == "rules" and isinstance(value, dict):
            continue
        if name not in options:
            known = ["[rules]", *(each.replace("_", "-") for each in options)]
            [nearest] = difflib.get_close_matches(key, known, 1, 0)
            raise OutlierError(f"{path}: there is no setting {key!r}: did you mean {nearest!r}?")
        settings[name] = _as_typed(value, options[name], f"{path}: {key}")
    for column, specs in table.get("rules", {}).items():
        typed = _as_typed(specs, options["rule"], f"{path}: the rule of {column!r}")
        settings["rule"] = [*settings.get("rule", ()), *(f"{column}={spec}" for spec in typed)]
    for name in set(_PATHS) & set(settings):
        # A last slash says that an output is a folder.
        slash = "/" * settings[name].endswith(("/", os.sep))
        settings[name] = str(place(settings[name], path.parent)).removesuffix("/") + slash
    if "accept" in settings:
        settings["accept"] = [str(place(each, path.parent)) for each in settings["accept"]]
    if command == "fit" and ("model" in settings or "action" in settings):
        # The file's `output` is for the cleaned table.
        settings["output"] = settings.get("model")
    return settings


def _as_typed(value: object, option: Any, what: str) -> Any:
    if option.is_flag:
        if not isinstance(value, bool):
            raise OutlierError(f"{what} must be true or false, not {value!r}")
        return value or None
    values = value if isinstance(value, list) and option.multiple else [value]
    if not values or any(isinstance(each, list | dict | bool) for each in values):
        wanted = "text or a number" + ", or a list of them" * option.multiple
        raise OutlierError(f"{what} must be {wanted}, not {value!r}")
    return list(map(str, values)) if option.multiple else str(value)


def _reconcile(given: dict[str, Any], settings: Mapping[str, Any], typed: Collection[str]) -> None:
    """Settle what a file's rules mean beside a model, and beside the options that were `typed`."""
    filed = [_split(spec) for spec in settings.get("rule") or ()]
    if given.get("model") and _LEARNING & set(settings) and not {"model", *_LEARNING} & set(typed):
        columns = [*settings.get("columns", ()), *(name for name, _ in filed if name)]
        _refuse_stale(given | {"columns": columns})
    if "columns" in typed:
        wanted = {name.casefold() for each in given["columns"] for name in [each, *each.split(",")]}
        filed = [(name, rule) for name, rule in filed if not name or name.casefold() in wanted]
    elif named := [name for name, _ in filed if name]:
        given["columns"] = [*(given["columns"] or ()), *named]
    if given.get("model"):
        given.update(dict.fromkeys(_LEARNING - set(typed)))
        return
    # A typed rule replaces the file's for its column, and for all columns if it names none.
    own = list(given["rule"]) if "rule" in typed else []
    replaced = {_split(spec)[0].casefold() for spec in own}
    kept = [each for each in filed if not replaced & {"", each[0].casefold()}]
    specs = [f"{name}=" * bool(name) + _without(rule, typed) for name, rule in kept]
    given["rule"] = specs + own or None


def _refuse_overwrite(job_file: Path, given: Mapping[str, Any]) -> None:
    """Refuse an output that is the job file itself, under any name."""
    for name in _PATHS:
        target = place(given[name]) if given.get(name) else None
        if isinstance(target, Path) and os.path.exists(target) and target.samefile(job_file):
            raise OutlierError(f"{target} is the job file, which is never overwritten")


def _refuse_stale(given: Mapping[str, Any]) -> None:
    """Refuse a model that wasn't learned by the file's settings, which it would silently defeat."""
    choice = Choice(**{name: given[name] for name in vars(Choice())})
    options = RuleOptions(**{name: given[name] for name in vars(RuleOptions())})
    saved = load(place(given["model"])).parameters.task
    stale = f"{given['model']} wasn't fitted by the job file's settings, so run fit again"
    try:
        own = fit_spec(choice, options, saved.reads)
        rules = own.rules or dict.fromkeys(saved.rules, own.shared)
        rules = saved.rules if options == RuleOptions() else rules
        task = resolve_task(saved.dtypes, None, own.by, rules, own.fallback, own.order_by)
    except OutlierError as error:
        raise OutlierError(f"{stale}: in the model, {error}") from None
    parts = {flag(key): getattr(task, key) == getattr(saved, key) for key in _KEYS}
    parts |= {f"the rule of {n!r}": each == saved.rules.get(n) for n, each in task.rules.items()}
    if changed := [part for part, is_same in parts.items() if not is_same]:
        raise OutlierError(f"{stale}: they differ in {', '.join(changed)}")


def _split(spec: str) -> Sequence[str]:
    """Give the column that a rule names, which may be none, and the rest."""
    match = re.fullmatch(r"(?:(.+?)=)??([A-Za-z_-]+(?::.*)?)", spec)
    return match.groups("") if match else ("", spec)


def _without(rule: str, typed: Collection[str]) -> str:
    """Take out of a rule the options that were typed, since those win."""
    kind, _, options = rule.partition(":")
    kept = [o for o in options.split(",") if o.split("=")[0].strip().replace("-", "_") not in typed]
    return f"{kind}:{','.join(kept)}".removesuffix(":")


def _read_config(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    """Make a job file's settings the defaults, before any other option is looked at."""
    if path is not None:
        commands = context.find_root().command.commands.values()  # type: ignore[attr-defined]
        options = {each.name: each for command in commands for each in command.params}
        del options["paths"], options["config"]
        context.default_map = _read_settings(path, options, str(context.command.name))
    return path


CONFIG = click.Option(
    ["--config"],
    type=Path,
    metavar="TOML",
    help="A file of these options, which serves every command. Typed ones win.",
    is_eager=True,
    callback=_read_config,
)


def settle(context: click.Context, given: dict[str, Any], job_file: Path) -> None:
    """Mend the `given` options, of which some came from a job file."""
    sources = {name: context.get_parameter_source(name) for name in given}
    typed = {name for name, each in sources.items() if each and each.name == "COMMANDLINE"}
    _reconcile(given, context.default_map or {}, typed)
    _refuse_overwrite(job_file, given)

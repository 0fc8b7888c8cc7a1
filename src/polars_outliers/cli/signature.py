"""Giving a command its groups of options, and `--config`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from polars_outliers.cli import config


def _read_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make a job file's settings the defaults, before any other option is looked at."""
    if path is not None:
        commands = context.find_root().command.commands.values()  # type: ignore[attr-defined]
        options = {each.name: each for command in commands for each in command.params}
        del options["paths"], options["config"]
        context.default_map = config.read_settings(path, options, str(context.command.name))
    return path


_Config = Annotated[
    Path | None,
    typer.Option(
        metavar="TOML",
        help="A file of these options, which serves every command. Typed ones win.",
        is_eager=True,
        callback=_read_config,
    ),
]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options, and gather them again."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation
        for name, each in parameters.items()
        if dataclasses.is_dataclass(each.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gathered(context: typer.Context, **given: Any) -> None:
        job_file = given.pop("config")
        if context.default_map is not None:
            sources = {name: context.get_parameter_source(name) for name in given}
            typed = {name for name, each in sources.items() if each and each.name == "COMMANDLINE"}
            config.reconcile(given, context.default_map, typed)
            config.refuse_overwrite(job_file, given)
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})
        command(**given)

    keyword = inspect.Parameter.KEYWORD_ONLY
    flat = [
        inspect.Parameter("context", keyword, annotation=typer.Context),
        inspect.Parameter("config", keyword, annotation=_Config, default=None),
        *(
            each.replace(kind=keyword)
            for name, parameter in parameters.items()
            for each in (fields[name].values() if name in groups else [parameter])
        ),
    ]
    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in flat}
    return gathered

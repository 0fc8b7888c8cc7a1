"""A function as a command: its annotated parameters are the options."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

from polars_outliers.cli.config import CONFIG, settle
from polars_outliers.cli.options import flag


def examples(*lines: str) -> str:
    """Give the end of a help page. Click leaves the lines after a backspace as they are."""
    return "\n".join(["\b", "Examples:", *(f"  polars-outliers {line}" for line in lines)])


class Job(click.Command):
    """Calls a function with some `paths`. Each field of a dataclass parameter is an option too."""

    def __init__(self, function: Callable[..., None], *example_lines: str) -> None:
        _, *own = inspect.signature(function).parameters.values()
        self._function = function
        self._groups: dict[str, Any] = {
            p.name: p.annotation for p in own if is_dataclass(p.annotation)
        }
        flat = [field for each in own for field in _fields(each)]
        self._sections = {each.name: get_args(each.annotation)[1].section for each in flat}
        paths = click.Argument(["paths"], nargs=-1, required=True, metavar="FILE...")
        super().__init__(
            function.__name__,
            params=[paths, CONFIG, *map(_option, flat)],
            help=f"{function.__doc__}\n\nFiles, globs and folders are read as one table.",
            epilog=examples(*example_lines),
        )

    def invoke(self, ctx: click.Context) -> None:
        """Gather the options in their dataclasses again, and call the function."""
        job_file = ctx.params.pop("config")
        given = {n: (list(v) or None) if isinstance(v, tuple) else v for n, v in ctx.params.items()}
        if job_file is not None:
            settle(ctx, given, job_file)
        for name, group in self._groups.items():
            given[name] = group(**{field: given.pop(field) for field in vars(group())})
        self._function(**given)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options by section."""
        sections = defaultdict(list)
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (line := each.get_help_record(ctx)):
                sections[self._sections.get(each.name or "", "Options")].append(line)
        for title, lines in sections.items():
            with formatter.section(title):
                formatter.write_dl(lines)


def _fields(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    if not is_dataclass(parameter.annotation):
        return [parameter]
    return list(inspect.signature(parameter.annotation).parameters.values())  # type: ignore[arg-type]


def _option(parameter: inspect.Parameter) -> click.Option:
    kind, shown = get_args(parameter.annotation)
    if get_origin(kind) in (Union, UnionType):
        kind = get_args(kind)[0]  # The other is None.
    manner: dict[str, Any] = {"type": shown.type or kind}
    if kind is bool:
        manner = {"is_flag": True}
    elif get_origin(kind) is list:
        manner = {"multiple": True}
    elif get_origin(kind) is Literal:
        manner = {"type": click.Choice(get_args(kind))}
    if parameter.default is parameter.empty:
        manner["required"] = True
    else:
        manner |= {"default": parameter.default, "show_default": bool(parameter.default)}
    flags = [flag(parameter.name), *filter(None, [shown.short])]
    return click.Option(flags, help=shown.help, metavar=shown.metavar, **manner)

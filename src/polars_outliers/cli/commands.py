"""The commands `check`, `clean`, `fit` and `compile`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, get_args

import click
import polars as pl

from polars_outliers.base.errors import OutlierError, needs_extra
from polars_outliers.base.kernel_cache import cache_folder
from polars_outliers.base.memory import parse_size
from polars_outliers.cli.options import (
    Accept,
    Choice,
    FileOptions,
    Force,
    GuardOptions,
    Json,
    Keep,
    ModelPath,
    Option,
    ReportPath,
    Resources,
    RuleOptions,
    fit_spec,
    flag,
)
from polars_outliers.cli.parsing import Job, examples
from polars_outliers.cli.terminal import progress_bar, say, show, show_json
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.io.buckets import place
from polars_outliers.io.outputs import names_folder
from polars_outliers.io.paths import find_sources
from polars_outliers.io.write import output_format
from polars_outliers.job import run
from polars_outliers.job.outcome import TOP, Outcome
from polars_outliers.job.run import Report
from polars_outliers.job.spec import Cleaning, JobSpec
from polars_outliers.model import load


class GuardError(Exception):
    """A guard stopped the job."""


def check(
    paths: Sequence[str],
    *,
    top: Annotated[int, Option("How many values to list.", "N", type=click.IntRange(0))] = TOP,
    findings: Annotated[
        str | None, Option("Write each distinct outlying value, to be reviewed.", "FILE")
    ] = None,
    keep: Keep = None,
    accept: Accept = None,
    json: Json = False,
    report: ReportPath = None,
    force: Force = False,
    choice: Choice,
    model: ModelPath = None,
    rules: RuleOptions,
    guards: GuardOptions,
    files: FileOptions,
    resources: Resources,
) -> None:
    """Count each column's outliers, and list the worst. Judges every number by default."""
    spec = _spec_for(paths, choice, rules, files, model)
    spec = replace(spec, guards=guards.parse(cleans=False), top=top, force=force)
    spec = _with_exceptions(spec, keep, accept)
    if findings is not None:
        output_format(place(findings))
        spec = replace(spec, findings=place(findings))
    with _running(spec, resources) as spec:
        outcome = run.check(spec, _report_for(report, paths))
    _finish(outcome, json)


def clean(
    paths: Sequence[str],
    *,
    output: Annotated[str, Option("A file, or a folder/ for a file per input.", "OUT", short="-o")],
    action: Annotated[Action, Option(f"One of: {', '.join(get_args(Action))}.", "HOW")],
    changes: Annotated[str | None, Option("Record each change, with the old row.", "FILE")] = None,
    keep: Keep = None,
    accept: Accept = None,
    json: Json = False,
    report: ReportPath = None,
    force: Force = False,
    choice: Choice,
    model: ModelPath = None,
    rules: RuleOptions,
    guards: GuardOptions,
    files: FileOptions,
    resources: Resources,
) -> None:
    """Write the table without its outliers. Needs --columns or --model."""
    spec = _spec_for(paths, choice, rules, files, model)
    limits = guards.parse(cleans=True, chose_rule=bool(model or rules.rule))
    spec = replace(spec, guards=limits, force=force)
    inputs = [source.path for source in spec.sources]
    format = None if names_folder(output) else output_format(place(output), inputs, files.format)
    if format and resources.scheduler:
        raise OutlierError("with --scheduler each input gives a file: name a folder, as in -o out/")
    record = None if changes is None else place(changes)
    cleaning = Cleaning(action, place(output), format, record)
    spec = _with_exceptions(spec, keep, accept)
    with _running(spec, resources) as spec:
        outcome = run.clean(spec, cleaning, _report_for(report, paths))
    _finish(outcome, json)


def fit(
    paths: Sequence[str],
    *,
    output: Annotated[str, Option("Where to save the model.", "MODEL", short="-o")],
    json: Json = False,
    force: Force = False,
    choice: Choice,
    rules: RuleOptions,
    files: FileOptions,
    resources: Resources,
) -> None:
    """Learn fences, and save them for --model."""
    spec = replace(_spec_for(paths, choice, rules, files), force=force)
    with _running(spec, resources) as spec:
        outcome = run.fit(spec, place(output))
    _finish(outcome, json)


@click.command("compile", epilog=examples("compile"))
def compile_ahead() -> None:
    """Compile the kernels now, so that no later run waits for that."""
    if (folder := cache_folder()) is None:
        raise OutlierError("no folder for kernels can be written: name one in NUMBA_CACHE_DIR")
    from polars_outliers.cli.warmup import compile_kernels

    compile_kernels()
    say(f"The kernels are compiled, and new ones go to {folder}")


@click.group(
    commands=[
        Job(
            check,
            "check weather.parquet --by origin",
            "check pay.xlsx --columns salary,bonus --label name --k 3",
            "check 'trips/*.csv' --columns fare --on distance --report trips.html",
            "check today.csv --model fences.parquet --max-outliers 5% --json",
            "check sales.csv --columns price --by product --rule auto --findings review.xlsx",
        ),
        Job(
            clean,
            "clean sales.csv --columns price --by shop --action cap -o capped.csv",
            "clean today/ --model fences.parquet --action drop -o clean/ --changes removed.csv "
            "--max-outliers 5%",
            "clean pay.csv --columns salary --action drop --keep \"role = 'CEO'\" -o pay.parquet",
        ),
        Job(
            fit,
            "fit history/ --columns price,weight --by shop --fallback overall -o fences.parquet",
            "fit 'trips/*.parquet' --columns fare --on distance --memory 2GiB -o fares.parquet",
        ),
        compile_ahead,
    ],
    no_args_is_help=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=examples(
        "check sales.csv --by shop",
        "fit history/ --columns price --by shop -o fences.parquet",
        "clean today.csv --model fences.parquet --action drop -o clean.csv",
        "clean today/ --config job.toml",
    ),
)
@click.version_option(package_name="polars-outliers", message="%(package)s %(version)s")
def app() -> None:
    """Find and clean outliers in tables.

    Exits with 0 when done, 1 when a guard stops it, and 2 on bad usage or input.
    """


def _finish(outcome: Outcome, json: bool) -> None:
    if json:
        show_json(outcome)
    else:
        show(outcome)
    if outcome.stopped:
        written = " and ".join(map(str, outcome.written))
        verb = "were" if len(outcome.written) > 1 else "was"
        written = f"Only {written} {verb}" if written else "Nothing was"
        raise GuardError(f"{'; '.join(outcome.stopped)}. {written} written.")


def _spec_for(
    paths: Sequence[str],
    choice: Choice,
    rules: RuleOptions,
    files: FileOptions,
    model: str | None = None,
) -> JobSpec:
    """Find the files, and the model or else what is to be learned."""
    spec = JobSpec(
        sources=find_sources(paths), reading=files.for_reader(), labels=choice.label or ()
    )
    if model is None:
        return replace(spec, fit_spec=lambda names: fit_spec(choice, rules, names))
    for name, value in (vars(choice) | vars(rules)).items():
        if value is not None and name not in ("columns", "label"):
            raise OutlierError(f"--model brings its own keys and rules: give {flag(name)} to 'fit'")
    path = place(model)
    return replace(spec, model=load(path), model_path=path, columns=choice.columns or ())


@contextmanager
def _running(spec: JobSpec, resources: Resources) -> Iterator[JobSpec]:
    """Give a spec its budget, its cluster and a progress bar, for the length of the block."""
    max_bytes = None if resources.memory is None else parse_size(resources.memory)
    with ExitStack() as stack:
        spec = replace(spec, max_bytes=max_bytes, progress=stack.enter_context(progress_bar()))
        if resources.scheduler is not None:
            from polars_outliers.dask.cluster import connect

            spec = replace(spec, cluster=stack.enter_context(connect(resources.scheduler)))
        yield spec


def _report_for(path: str | None, inputs: Sequence[str]) -> Report | None:
    """Read `--report`."""
    if path is None:
        return None
    with needs_extra("plot"):
        from polars_outliers.plot.report import render_outcome
    title = ", ".join(inputs[:3]) + ", ..." * (len(inputs) > 3)
    return Report(place(path), partial(render_outcome, title=title))


def _with_exceptions(spec: JobSpec, keep: str | None, accept: Sequence[str] | None) -> JobSpec:
    """Add the rows and the values that are to be left alone."""
    accepted = find_sources(accept) if accept else []
    return replace(spec, keep=_parse_keep(keep), accepted=accepted)


def _parse_keep(condition: str | None) -> pl.Expr | None:
    """Read `--keep`, a SQL condition."""
    try:
        return None if condition is None else pl.sql_expr(condition)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise OutlierError(f'--keep takes a SQL condition, such as "id = 7": {cause}') from None

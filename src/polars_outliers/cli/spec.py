"""From the options to a job's spec."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import polars as pl

from polars_outliers.base.errors import OutlierError, needs_extra
from polars_outliers.base.memory import parse_size
from polars_outliers.cli.options import Choice, FileOptions, Resources, RuleOptions, flag
from polars_outliers.cli.rules import fit_spec
from polars_outliers.cli.terminal import progress_bar
from polars_outliers.io.buckets import place
from polars_outliers.io.paths import find_sources
from polars_outliers.job.run import Report
from polars_outliers.job.spec import JobSpec
from polars_outliers.model import load


def spec_for(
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
def running(spec: JobSpec, resources: Resources) -> Iterator[JobSpec]:
    """Give a spec its budget, its cluster and a progress bar, for the length of the block."""
    memory = None if resources.memory is None else parse_size(resources.memory)
    with ExitStack() as stack:
        spec = replace(spec, memory=memory, progress=stack.enter_context(progress_bar()))
        if resources.scheduler is not None:
            from polars_outliers.dask.cluster import connect

            spec = replace(spec, cluster=stack.enter_context(connect(resources.scheduler)))
        yield spec


def report_for(path: str | None, inputs: Sequence[str]) -> Report | None:
    """Read `--report`."""
    if path is None:
        return None
    with needs_extra("plot"):
        from polars_outliers.plot.report import MOST_ROWS, render_outcome
    title = ", ".join(inputs[:3]) + ", ..." * (len(inputs) > 3)
    return Report(place(path), MOST_ROWS, lambda *judged: render_outcome(*judged, title=title))


def parse_keep(condition: str | None) -> pl.Expr | None:
    """Read `--keep`, a SQL condition."""
    try:
        return None if condition is None else pl.sql_expr(condition)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise OutlierError(f'--keep takes a SQL condition, such as "id = 7": {cause}') from None

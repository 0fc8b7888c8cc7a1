"""The commands `check`, `clean` and `fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from polars_outliers.base.errors import OutlierError, needs_extra
from polars_outliers.buckets import place
from polars_outliers.cli.cleaning import Cleaner, parse_keep
from polars_outliers.cli.display import count, reading_notes, say, show, show_model
from polars_outliers.cli.document import as_json
from polars_outliers.cli.guards import GuardError, Guards
from polars_outliers.cli.job import Request, open_job
from polars_outliers.cli.options import (
    Choice,
    FileOptions,
    Files,
    Force,
    GuardOptions,
    ModelPath,
    Resources,
    RuleOptions,
    with_groups,
)
from polars_outliers.cli.terminal import WRITING
from polars_outliers.files.outputs import Outputs, names_folder
from polars_outliers.files.paths import find_sources
from polars_outliers.files.write import output_format
from polars_outliers.plans.act import Action

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_DONE = {"drop": "Dropped", "cap": "Capped values in", "null": "Blanked values in"}


def _examples(*lines: str) -> str:
    return "\n\n".join(["Examples:", *(f"polars-outliers {line}" for line in lines)])


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("polars-outliers", version("polars-outliers"))
        raise typer.Exit


@app.callback(
    epilog=_examples(
        "check sales.csv --by shop",
        "fit history/ --columns price --by shop -o fences.parquet",
        "clean today.csv --model fences.parquet --action drop -o clean.csv",
    )
)
def overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find and clean outliers in tables.

    Exits with 0 when done, 1 when a guard stops it, and 2 on bad usage or input.
    """


@app.command(
    epilog=_examples(
        "check weather.parquet --by origin",
        "check pay.xlsx --columns salary,bonus --label name --k 3",
        "check 'trips/*.csv' --columns fare --on distance --report trips.html",
        "check today.csv --model fences.parquet --max-outliers 5% --json",
    )
)
@with_groups
def check(
    paths: Files,
    *,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="How many values to list.")] = 10,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="HTML", help="Also write a report with plots.")
    ] = None,
    force: Force = False,
    choice: Choice,
    model: ModelPath = None,
    rules: RuleOptions,
    guards: GuardOptions,
    files: FileOptions,
    resources: Resources,
) -> None:
    """Count each column's outliers, and list the worst. Judges every number by default."""
    limits, sources = Guards.parse(guards), find_sources(paths)
    outputs = Outputs([report], [model, *(source.path for source in sources)], force)
    if report:
        with needs_extra("plot"):
            from polars_outliers.plot.report import render
    with open_job(Request(sources, choice, rules, files, resources, model)) as job:
        findings, notes = job.find(top), reading_notes(job)
        breaches = limits.breaches(findings)
        if report and not breaches:
            job.progress("Drawing the report", WRITING)
            title = ", ".join(paths[:3]) + ", ..." * (len(paths) > 3)
            page = render(job.rows, job.model, label=job.shown_labels, title=title, notes=notes)
            with outputs.writing(sources) as drafts:
                drafts[report].write_text(page, encoding="utf-8", errors="backslashreplace")
        job.check_unchanged()
    if json:
        print(as_json(job, findings, breaches))
    else:
        show(notes, findings)
    _stop_on(breaches)
    if report and not json:
        say(f"Wrote {report}")


@app.command(
    epilog=_examples(
        "clean sales.csv --columns price --by shop --action cap -o capped.csv",
        "clean today/ --model fences.parquet --action drop -o clean/ --changes removed.csv "
        "--max-outliers 5%",
        "clean pay.csv --columns salary --action drop --keep \"role = 'CEO'\" -o pay.parquet",
    )
)
@with_groups
def clean(
    paths: Files,
    *,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="OUT", help="A file, or a folder/ for a file per input."
        ),
    ],
    action: Annotated[
        Action, typer.Option(help="Drop rows, cap values at the fence, or blank them.")
    ],
    changes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record each change, with the old row.")
    ] = None,
    keep: Annotated[
        str | None, typer.Option(metavar="SQL", help="Leave rows alone where this is true.")
    ] = None,
    force: Force = False,
    choice: Choice,
    model: ModelPath = None,
    rules: RuleOptions,
    guards: GuardOptions,
    files: FileOptions,
    resources: Resources,
) -> None:
    """Write the table without its outliers. Needs --columns or --model."""
    limits, sources, spare = Guards.parse(guards), find_sources(paths), parse_keep(keep)
    inputs = [source.path for source in sources]
    is_folder = names_folder(output)
    targets = [place(output) / source.name for source in sources] if is_folder else [place(output)]
    merged_format = None if is_folder else output_format(place(output), inputs)
    if merged_format and resources.scheduler:
        raise OutlierError(
            "with --scheduler each input gives one file: name a folder, as in -o out/"
        )
    changes_format = output_format(changes) if changes else ""
    # The record is listed last and so lands first: no row is ever gone without it.
    outputs = Outputs([*targets, changes], [model, *inputs], force)
    request = Request(
        sources, choice, rules, files, resources, model, spare.meta.root_names(), True
    )
    with open_job(request) as job:
        findings, notes = job.find(top=0), reading_notes(job)
        breaches = limits.breaches(findings)
        if not breaches:
            cleaner = Cleaner(job, action, spare)
            with outputs.writing(sources) as drafts:
                job.progress(f"Writing {output}", WRITING)
                if merged_format:
                    cleaner.write_merged(drafts[targets[0]], targets[0], merged_format)
                else:
                    cleaner.write_each({target: drafts[target] for target in targets})
                if changes:
                    job.progress(f"Writing {changes}", 1)
                    cleaner.write_changes(drafts[changes], changes, changes_format)
                touched = cleaner.count_touched() if keep else findings.outlier_rows
        else:
            job.check_unchanged()
    show(notes, findings)
    _stop_on(breaches)
    spared = f"; --keep spared {findings.outlier_rows - touched:,}" if keep else ""
    say(f"{_DONE[action]} {count(touched, 'row')}{spared}")
    say(f"Wrote {output}" + (f", and the changes to {changes}" if changes else ""))


@app.command(
    epilog=_examples(
        "fit history/ --columns price,weight --by shop --fallback overall -o fences.parquet",
        "fit 'trips/*.parquet' --columns fare --on distance --memory 2GiB -o fares.parquet",
    )
)
@with_groups
def fit(
    paths: Files,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ],
    force: Force = False,
    choice: Choice,
    rules: RuleOptions,
    files: FileOptions,
    resources: Resources,
) -> None:
    """Learn fences, and save them for --model."""
    sources = find_sources(paths)
    outputs = Outputs([output], (source.path for source in sources), force)
    with open_job(Request(sources, choice, rules, files, resources)) as job:
        notes = reading_notes(job)
        with outputs.writing(sources) as drafts:
            job.model.save(drafts[output])
    show_model(notes, job.model)
    say(f"Wrote {output}")


def _stop_on(breaches: Sequence[str]) -> None:
    if breaches:
        raise GuardError("; ".join(breaches) + ". Nothing was written.")

"""The command's work on a Dask cluster."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from polars_outliers import dask
from polars_outliers.cli.findings import Findings, count_rows, list_worst, with_outliers
from polars_outliers.dask.files import File, find_files
from polars_outliers.dask.store import run_all
from polars_outliers.errors import OutlierError
from polars_outliers.model import Model
from polars_outliers.plans.act import Action
from polars_outliers.plans.task import Fallback, Rules

if TYPE_CHECKING:
    from distributed import Client

    from polars_outliers.cli.job import Job

_CONNECT_SECONDS = 10


@contextmanager
def connect(address: str, job: "Job") -> Iterator["Cluster"]:
    """Connect to a scheduler, once the job is known to suit it."""
    from distributed import Client

    paths = _worker_paths(job)
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise OutlierError(f"--scheduler {address}: can't connect: {error}") from None
    with client:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            raise OutlierError(f"--scheduler {address}: the cluster has no workers")
        yield Cluster(client, paths, job)


def _worker_paths(job: "Job") -> list[str]:
    """Name the job's files so that workers find the same ones, with the same partitions."""
    parts = job.table.parts
    for part in parts:
        if part.sheet.format != "parquet":
            raise OutlierError(f"--scheduler reads only Parquet, and {part.sheet.path} is not")
    files = [os.path.abspath(part.sheet.path) for part in parts]
    keys = {key for part in parts for key in part.partition}
    if not keys & {*job.used, *job.request.also_reads}:
        return files
    # Workers take `key=value` for a column only in a folder that they search themselves.
    folders = [os.path.commonpath([os.path.dirname(file) for file in files])]
    if {file.path for file in find_files(folders)} != set(files):
        raise OutlierError(
            f"--scheduler takes partition columns only from a whole folder: name {folders[0]}"
        )
    return folders


class Cluster:
    """A job's files, as workers read them."""

    def __init__(self, client: "Client", paths: list[str], job: "Job") -> None:
        self._client, self._paths, self._job = client, paths, job
        found = {file.path: file for file in find_files(paths)}
        self._files = [found[os.path.abspath(part.sheet.path)] for part in job.table.parts]

    def fit(self, by: list[str], rule: Rules, fallback: Fallback) -> Model:
        """Learn the model."""
        memory = self._job.request.resources.memory
        return dask.fit(
            self._client, self._paths, by=by, rule=rule, fallback=fallback, memory=memory
        )

    def find(self, model: Model, labels: Sequence[str], top: int) -> Findings:
        """Judge the files. Only counts and each file's worst values come back."""
        summary = dask.summary(self._client, self._paths, model)
        offsets = accumulate(self._job.heights, initial=0)
        tally = partial(_tally, model, labels, top)
        found = run_all(self._client, tally, list(zip(self._files, offsets, strict=False)))
        worst = pl.concat((listing for _, listing in found), how="vertical_relaxed")
        worst = worst.sort(pl.nth(-2).abs(), descending=True, maintain_order=True).head(top)
        if len(found) > 1:
            # A worker saw only its own file's share of each group's total.
            worst = worst.with_columns(pl.nth(-1).replace("total", None))
        return Findings(model, summary, sum(count for count, _ in found), worst)

    def clean(self, model: Model, action: Action, keep: pl.Expr, drafts: Sequence[Path]) -> None:
        """Have workers write each file's cleaned rows, and move them to the `drafts`."""
        folders = [path if os.path.isdir(path) else os.path.dirname(path) for path in self._paths]
        root = os.path.commonpath(folders)
        # Beside the output, which the workers see too.
        with tempfile.TemporaryDirectory(".partial", ".", drafts[0].parent) as staging:
            # Workers may run under another account: let in whoever may write the output.
            os.chmod(staging, drafts[0].parent.stat().st_mode)
            dask.clean(self._client, self._paths, model, staging, action=action, keep=keep)
            for file, draft in zip(self._files, drafts, strict=True):
                Path(staging, os.path.relpath(file.path, root)).replace(draft)


def _tally(
    model: Model, labels: Sequence[str], top: int, placed: tuple[File, int]
) -> tuple[int, pl.DataFrame]:
    file, offset = placed
    with file.named():
        worst = list_worst(model, file.scan(), labels, top).with_columns(pl.nth(0) + offset)
        return count_rows(with_outliers(model, file.scan())), worst

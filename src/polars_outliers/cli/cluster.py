"""The command's work on a Dask cluster."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.sizes import parse_size
from polars_outliers.cli.findings import Findings, count_rows, list_worst, with_outliers
from polars_outliers.dask import jobs
from polars_outliers.dask.files import File
from polars_outliers.dask.store import limit_threads, run_all
from polars_outliers.model import Model
from polars_outliers.plans.task import Fallback, Rules, resolve

if TYPE_CHECKING:
    from distributed import Client

    from polars_outliers.cli.job import Job

_CONNECT_SECONDS = 10


@contextmanager
def connect(address: str, job: "Job") -> Iterator["Cluster"]:
    """Connect to a scheduler, once the job is known to suit it."""
    from distributed import Client

    for part in job.table.parts:
        if part.sheet.format != "parquet":
            raise OutlierError(f"--scheduler reads only Parquet, and {part.sheet.path} is not")
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise OutlierError(f"--scheduler {address}: can't connect: {error}") from None
    with client:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            raise OutlierError(f"--scheduler {address}: the cluster has no workers")
        limit_threads(client)
        yield Cluster(client, job)


class Cluster:
    """Has workers run the plans by which the command reads each file, so that results agree."""

    def __init__(self, client: "Client", job: "Job") -> None:
        self._client, self._job = client, job
        self._files = [
            File(part.sheet.path, job.select_used(part.rows)) for part in job.table.parts
        ]

    def fit(self, by: list[str], rule: Rules, fallback: Fallback) -> Model:
        """Learn the model."""
        memory = self._job.request.resources.memory
        task = partial(resolve, columns=None, by=by, rule=rule, fallback=fallback)
        budget = None if memory is None else parse_size(memory)
        return jobs.fit(self._client, self._files, task, budget)

    def find(self, model: Model, labels: Sequence[str], top: int) -> Findings:
        """Judge the files. Only counts and each file's worst values come back."""
        summary = jobs.summary(self._client, self._files, model)
        offsets = accumulate(self._job.heights, initial=0)
        tally = partial(_tally, model, labels, top)
        found = run_all(self._client, tally, list(zip(self._files, offsets, strict=False)))
        worst = pl.concat((listing for _, listing in found), how="vertical_relaxed")
        worst = worst.sort(pl.nth(-2).abs(), descending=True, maintain_order=True).head(top)
        if len(found) > 1:
            # A worker saw only its own file's share of each group's total.
            worst = worst.with_columns(pl.nth(-1).replace("total", None))
        return Findings(model, summary, sum(count for count, _ in found), worst)

    def write(self, plans: Sequence[Callable[[], pl.LazyFrame]], drafts: Sequence[Path]) -> None:
        """Have workers write the result of each file's plan, and move those to the `drafts`."""
        # Beside the output, which the workers see too.
        with tempfile.TemporaryDirectory(".partial", ".", drafts[0].parent) as name:
            # Workers may run under another account: let in whoever may write the output.
            os.chmod(name, drafts[0].parent.stat().st_mode)
            folder = Path(name).absolute()
            targets = (folder / str(index) for index in range(len(plans)))
            outputs = list(map(jobs.Output, self._files, plans, targets))
            jobs.write(self._client, outputs, folder)
            for output, draft in zip(outputs, drafts, strict=True):
                output.target.replace(draft)


def _tally(
    model: Model, labels: Sequence[str], top: int, placed: tuple[File, int]
) -> tuple[int, pl.DataFrame]:
    file, offset = placed
    with file.named():
        worst = list_worst(model, file.rows, labels, top).with_columns(pl.nth(0) + offset)
        return count_rows(with_outliers(model, file.rows)), worst

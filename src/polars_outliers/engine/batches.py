"""A lazy frame, judged by a model in batches that fit in memory."""

from collections.abc import Iterator

import polars as pl

from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.unstable import collect_batches
from polars_outliers.engine.choice import Backend
from polars_outliers.engine.judged import Judged
from polars_outliers.engine.judging import judge
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.task import Task

_SIZE, _SHARE = f"{PREFIX}size", f"{PREFIX}share"
# What judging takes for each value that it reads. All of a row's keys count as one.
_BYTES_PER_VALUE = 40
_FEWEST_ROWS, _MOST_ROWS = 2**15, 2**21


def judge_scan(
    frame: pl.LazyFrame, parameters: Parameters, backend: Backend, memory: int
) -> Iterator[Judged]:
    """Judge within about `memory` bytes. There is at least one batch; windows get whole groups."""
    task = parameters.task
    frame = frame.select(map(col, task.reads))
    values = len(task.reads) - len(task.by) + 1
    room = max(memory // (_BYTES_PER_VALUE * values), _FEWEST_ROWS)
    if task.needs_neighbours:
        batches = _whole_groups(frame, task, room)
    else:
        batches = collect_batches(frame, min(room, _MOST_ROWS))
    is_empty = True
    for batch in batches:
        is_empty = False
        yield judge(batch, parameters, backend)
    if is_empty:
        yield judge(frame.clear().collect(), parameters, backend)


def _whole_groups(frame: pl.LazyFrame, task: Task, room: int) -> Iterator[pl.DataFrame]:
    """Read the frame once for each share of the groups, which has about `room` rows."""
    keys, size = list(map(col, task.by)), pl.len().cast(pl.Int64).alias(_SIZE)
    sizes = (frame.group_by(keys).agg(size) if keys else frame.select(size)).collect()
    if (largest := max(sizes[_SIZE], default=0)) > 2 * room:
        raise OutlierError(
            f"windows need a whole group at once, but one has {largest:,} rows and this memory "
            f"holds {2 * room:,}: allow more memory, or add a key that makes the groups smaller"
        )
    if not keys:
        yield frame.collect()
        return
    shares = sizes.with_columns((pl.col(_SIZE).cum_sum() // room).alias(_SHARE))
    for share in shares.partition_by(_SHARE):
        chosen = frame.join(share.lazy(), keys, "semi", nulls_equal=True, maintain_order="left")
        yield chosen.collect(engine="streaming")

"""The plumbing under every budget: batches, partitions of whole groups, spills and limits."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from polars_outliers import OutlierError
from polars_outliers.base import memory
from polars_outliers.base.batches import Batches, plan_partitions
from polars_outliers.base.executor import Local
from polars_outliers.base.spill import Spill

ROWS = 60_000


def numbered(batch):
    return batch.rows.with_columns(row=batch.numbers(pl.int_range(batch.rows.height, eager=True)))


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String, pl.Categorical, pl.Float64])
@pytest.mark.parametrize("rows", [0, 5, ROWS])
def test_every_row_comes_once_with_its_number(dtype, rows):
    keys = pl.Series([None, *range(6)]).gather(np.random.default_rng(0).integers(0, 7, rows))
    keys = keys.cast(pl.String) if dtype == pl.Categorical else keys
    frame = pl.DataFrame({"*": keys.cast(dtype), "x": np.arange(rows)})
    table, expected = Batches.of(frame, 1), frame.with_columns(row="x")
    assert_frame_equal(pl.concat(table.map(numbered)), expected)
    parts = list(table.map_groups(numbered, ["*"]))
    assert_frame_equal(pl.concat(parts).sort("row"), expected)
    assert all(part["row"].is_sorted() and part.height <= table.max_rows for part in parts)
    assert sum(part.to_series().n_unique() for part in parts) == keys.n_unique()


def test_a_group_beyond_the_budget_is_named():
    table = Batches.of(pl.DataFrame({"a": ["x"] * ROWS, "b": None}), 1)
    with pytest.raises(OutlierError, match="the group x/null has 60,000 rows"):
        table.map_groups(numbered, ["a", "b"])


@pytest.mark.parametrize("seed", range(20))
def test_partitions_are_full_but_not_too_full(seed):
    sizes = np.random.default_rng(seed).integers(1, 14, seed)
    partition_of, count = plan_partitions(sizes, 10)
    assert sorted(set(partition_of)) == list(range(count))
    filled = [sizes[partition_of == index] for index in range(count)]
    assert all(own.sum() <= 10 or len(own) == 1 for own in filled)
    assert count <= 2 * sizes.sum() / 10 + 1


@pytest.mark.parametrize("max_bytes", [0, 2, 9])
def test_a_spill_is_a_list(max_bytes):
    spill, frames = Spill(max_bytes), [pl.DataFrame({"x": [str(i)] * (i + 1)}) for i in range(4)]
    for frame in frames:
        spill.append(frame)
        assert spill[len(spill) // 2].equals(frames[len(spill) // 2])
    assert spill.scan().collect().equals(pl.concat(frames))


def test_threads_keep_the_order_and_take_few_items_ahead():
    items = iter(range(100))
    results = Local(3).map(lambda item: -item, items)
    assert [next(results), next(results)] == [0, -1]
    assert next(items) < 10


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/", {"memory.max": "5000"}),
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": "5000", "slurm/memory.max": "9000"}),
        ("0::/a.slice/b:c", {"a.slice/b:c/memory.high": "5000", "a.slice/b:c/memory.max": "max"}),
        ("5:cpu:/x\n4:memory:/a/b\n0::/", {"memory/a/memory.limit_in_bytes": "5000"}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": "5000"}),
    ],
)
def test_the_lowest_limit_above_this_process_counts(tmp_path, monkeypatch, own, files):
    for name, text in (files | {"own": own, "other/memory.max": "1"}).items():
        if ":" in name and tmp_path.drive:
            pytest.skip("Windows has no such names")
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.available_bytes() == 5000

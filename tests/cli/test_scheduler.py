"""On a cluster, the command gives what it gives alone."""

from pathlib import Path

import polars as pl
import pytest
from distributed import LocalCluster

import polars_outliers as po
from tests.cli.test_agreement import check_clean

WORDS = "--columns wind_speed,pressure --by origin"


@pytest.fixture(scope="module")
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster:
        yield f"--scheduler {cluster.scheduler_address}"


@pytest.fixture(params=["files", "partitions"])
def folder(request, run, weather):
    for (origin,), rows in pl.read_parquet(weather).group_by("origin"):
        path = Path(f"in/{origin}.parquet")
        if request.param == "partitions":
            path, rows = Path(f"in/origin={origin}/0.parquet"), rows.drop("origin")
        path.parent.mkdir(parents=True, exist_ok=True)
        rows.write_parquet(path)


def test_check(run, folder, scheduler):
    words = f"check in {WORDS} --label hour --top 50 --json"
    assert run(f"{words} {scheduler}").json == run(words).json


def test_fit_and_clean(run, folder, scheduler):
    for name, where in {"alone": "", "cluster": scheduler}.items():
        run(f"fit in {WORDS} -o {name}.parquet {where}")
        words = f"clean in --model {name}.parquet --action drop --keep hour=3"
        run(f"{words} -o {name}/ --changes {name}.csv {where}")
    assert po.load("cluster.parquet").fences.equals(po.load("alone.parquet").fences)
    assert po.read_table("cluster").equals(po.read_table("alone"))
    assert Path("cluster.csv").read_text() == Path("alone.csv").read_text()
    assert not list(Path("cluster").rglob(".*"))


def test_files_are_read_as_they_are_alone(run, scheduler):
    prices = ["10,5", "11,5", "12,5", "13,5", "50,5"]
    for code, name in {"00501": "price", "501": "Price", "A1": "PRICE", "B2": "price"}.items():
        Path(f"in/zip={code}").mkdir(parents=True)
        pl.DataFrame({name: prices}).write_parquet(f"in/zip={code}/0.pq")
    for name, where in {"alone": "", "cluster": scheduler}.items():
        run(f"fit in/zip=[05A]* --columns price --by zip -o {name}.parquet {where}")
        run(f"clean in/zip=A1 in/zip=B2 --model {name}.parquet --action cap -o {name}/ {where}")
    assert po.load("cluster.parquet").fences["zip"].to_list() == ["00501", "501", "A1"]
    assert po.read_table("cluster").equals(po.read_table("alone"))
    assert po.read_table("cluster")["PRICE"][4::5].to_list() == [16.5, 50.5]


@pytest.mark.parametrize(("rule", "action"), [("iqr", "cap"), ("hampel:window=24h", "interpolate")])
def test_windows_and_conditions_reach_across_workers(run, scheduler, rule, action):
    check_clean(run, rule, action, f"{scheduler} --memory 1MiB")


def test_refusals(run, sales, scheduler):
    assert "only Parquet" in run(f"check sales.csv {scheduler}", status=2).err
    words = f"clean sales.csv --columns price --action drop -o o.parquet {scheduler}"
    assert "name a folder" in run(words, status=2).err

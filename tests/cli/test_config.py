"""One job file serves every command, and what is typed wins."""

import re
from pathlib import Path

import polars as pl
import pytest

import polars_outliers as po

JOB = """
by = "origin"
columns = ["humid"]
min-rows = 5
model = "fences.parquet"
action = "null"
output = "clean.d/"
changes = "log/changes.csv"
max_outliers = 0.1
top = 2
force = true

[rules]
temp = "mad"
wind_speed = ["iqr:k=3", "range:lower=0"]
"""
IQR, WIDE, MAD = po.IQR(min_rows=5), po.IQR(3, min_rows=5), po.MAD(min_rows=5)
RANGE = po.Range(lower=0)


@pytest.fixture
def job(run):
    Path("etc").mkdir()
    Path("etc/job.toml").write_text(JOB)
    return "--config etc/job.toml"


def test_one_file_serves_every_command(run, job, weather):
    assert run(f"fit {job} --json", weather).json["columns"][0]["groups"] == {"ok": 3}
    model, frame = po.load("etc/fences.parquet"), pl.read_parquet(weather)
    assert model.rules == {"humid": (IQR,), "temp": (MAD,), "wind_speed": (WIDE, RANGE)}
    assert len(run(f"check {job} --json", weather).json["worst"]) == 2
    run(f"clean {job}", weather)
    assert pl.read_parquet("etc/clean.d/weather.parquet").equals(model.clean(frame, action="null"))
    assert pl.read_csv("etc/log/changes.csv").height == model.outliers(frame).height
    run(f"clean {job} --max-outliers 0", weather, status=1)
    run(f"clean {job} --columns temp --action cap -o o.parquet", weather)
    assert pl.read_parquet("o.parquet").equals(model.clean(frame, action="cap", columns="temp"))


@pytest.mark.parametrize(
    ("typed", "rules"),
    [
        ("--columns TEMP", {"temp": (MAD,)}),
        ("--rule temp=iqr", {"humid": (IQR,), "temp": (IQR,), "wind_speed": (WIDE, RANGE)}),
        ("--rule mad", dict.fromkeys(["humid", "temp", "wind_speed"], (MAD,))),
        ("--columns wind_speed --k 1.5", {"wind_speed": (IQR, RANGE)}),
    ],
)
def test_what_is_typed_wins(run, job, weather, typed, rules):
    run(f"fit {job} -o m.parquet {typed}", weather)
    assert po.load("m.parquet").rules == rules


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max-outlier = 0.1", "did you mean 'max-outliers'"),
        ("[rule]\nprice = 'iqr'", "rule must be"),
        ("rules = 'iqr'", "did you mean"),
        ("[rules]\nprice = {k = 3}", "the rule of 'price'"),
        ("[rules]\nprice = 'magic'", "choose from iqr"),
        ("json = 'yes'", "true or false"),
        ("k = [1, 2]", "text or a number"),
        ("k = 'wide'", "--k"),
        ("by = shop", "line 1"),
    ],
)
def test_a_bad_file_gets_one_line(run, sales, text, cause):
    Path("job.toml").write_text(text)
    assert cause in run("check sales.csv --config job.toml", status=2).err


def test_the_nightly_page_runs_as_written(run, weather):
    page = (weather.parents[1] / "docs" / "nightly.md").read_text(encoding="utf-8")
    rows = pl.read_parquet(weather).drop("time_hour")
    rows.filter(month=1).write_parquet("january.parquet")
    rows.filter(month=2).write_csv("february.csv")
    rows.filter(month=7).write_csv("july.csv")
    Path("job.toml").write_text(re.search("```toml\n(.*?)```", page, re.DOTALL)[1])
    fit, check, clean, bad = re.findall(r"^polars-outliers (.*)", page, re.MULTILINE)
    findings, cleaned = re.findall("```text\n(.*?)(?:\\.\\.\\.\n)?```", page, re.DOTALL)
    run(fit), run(check)
    assert Path("findings.csv").read_text().startswith(findings)
    found = pl.read_csv("findings.csv")
    found.with_columns(accept=pl.when(pl.col("value") < 1000).then(pl.lit("x"))).write_csv(
        "accepted.csv"
    )
    assert cleaned in run(clean).out.replace("\\", "/")
    assert pl.read_csv("removed/february.csv")["value"].item() == pytest.approx(1048.36, abs=0.01)
    assert "--max-outliers" in run(bad, status=1).err
    assert Path("july.html").exists()


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("k=3", "k=4", "'wind_speed'"),
        ('by = "origin"', "", "--by"),
        ('by = "origin"', 'by = "month"', "'month'"),
        ("min-rows = 5", "min-rows = 6", "'temp'"),
        ("top = 2", 'fallback = "overall"', "--fallback"),
    ],
)
def test_a_file_edited_since_fit_is_refused(run, job, weather, old, new, named):
    run(f"fit {job}", weather)
    Path("etc/job.toml").write_text(JOB.replace(old, new))
    error = run(f"clean {job} --columns temp", weather, status=2).err
    assert "run fit again" in error
    assert named in error
    run(f"check {job} --model etc/fences.parquet", weather)


@pytest.mark.parametrize(
    "settings",
    [
        'rule = "mad"',
        'rule = "mcd"\ncolumns = "temp,dewp"',
        'on = "DEWP"\ncolumns = "temp"\nlog = true',
        'order-by = "time_hour"\nby = "origin"\nrules.temp = "hampel:window=24h"',
        'rules.time_hour = "range:lower=2013-01-01T00:00:00Z"\nrules.temp = ["esd", "percentile"]',
    ],
)
def test_a_model_suits_the_file_that_it_was_fitted_by(run, weather, settings):
    pl.read_parquet(weather).head(300).write_parquet("a.parquet")
    Path("job.toml").write_text(f'model = "m.parquet"\n{settings}')
    run("fit a.parquet --config job.toml")
    assert "from m.parquet" in run("check a.parquet --config job.toml").out


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("check", 'report = "job.toml"'),
        ("fit", 'model = "./job.toml"'),
        ("clean --action drop --format csv", 'output = "link.csv"'),
        ("clean --action drop -o o.csv", 'changes = "link.csv"'),
        ("check --report job.toml", ""),
    ],
)
def test_the_job_file_is_never_overwritten(run, sales, command, setting):
    text = f'columns = "price"\nforce = true\n{setting}\n'
    Path("job.toml").write_text(text)
    Path("link.csv").hardlink_to("job.toml")
    assert "is the job file" in run(f"{command} sales.csv --config job.toml", status=2).err
    assert Path("job.toml").read_text() == text


@pytest.mark.parametrize("key", ["model", "output", "changes", "report"])
def test_a_path_with_a_nul_is_refused(run, sales, key):
    Path("job.toml").write_text(f'{key} = "a\\u0000.csv"')
    assert "NUL" in run("check sales.csv --config job.toml", status=2).err

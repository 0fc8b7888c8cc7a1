"""A nightly job: learn fences from January, clean February by them, and refuse July."""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

weather = pl.read_parquet(Path(__file__).with_name("weather.parquet"))

JOB = """
by = ["origin"]
model = "fences.parquet"
action = "drop"
output = "clean/"
max-outliers = "10%"
max-missing = "20%"
max-absent = 0
max-drift = 2

[rules]
temp = "iqr"
wind_speed = ["iqr:k=3", "range:lower=0"]
"""


def run(folder: Path, arguments: str) -> int:
    """Run the command in a folder, and return its exit status."""
    print(f"\n$ polars-outliers {arguments}", flush=True)
    command = [sys.executable, "-m", "polars_outliers.cli", *arguments.split()]
    return subprocess.run(command, cwd=folder).returncode


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "job.toml").write_text(JOB)
    for month, batch in {1: "january", 2: "february", 7: "july"}.items():
        weather.filter(month=month).write_csv(folder / f"{batch}.csv")

    if run(folder, "fit january.csv --config job.toml"):
        sys.exit("no fences were learned")

    for batch in "february", "july":
        status = run(folder, f"clean {batch}.csv --config job.toml --changes removed/{batch}.csv")
        if status == 0:
            removed = pl.read_csv(folder / "removed" / f"{batch}.csv")
            worst = removed.sort(pl.col("score").abs(), descending=True).head(3)
            print(worst.select("line", "origin", "column", "value", "lower", "upper"))
        elif status == 1:
            print(f"The fences don't suit {batch}, so it waits for a person.")
        else:
            sys.exit(status)

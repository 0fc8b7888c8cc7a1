"""Find the odd readings at each airport, in each month."""

from pathlib import Path

import polars as pl

import polars_outliers as po

weather = pl.scan_parquet(Path(__file__).with_name("weather.parquet"))
columns = ["wind_speed", "pressure", "precip"]
model = po.fit(weather, columns, by=["origin", "month"], rule=po.IQR(k=3))

print(model.outliers(weather, label="time_hour").head(5).collect())

# Most hours are dry, so rain has no spread to be judged by, and no rainy hour is flagged.
counts = (
    model.summary(weather).group_by("column", "status").agg(pl.sum("unjudged", "below", "above"))
)
print(counts.sort("column").collect())

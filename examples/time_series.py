"""Find spikes that are normal for the year but not for the hour, and fill the gaps they leave."""

from pathlib import Path

import polars as pl

import polars_outliers as po

weather = pl.read_parquet(Path(__file__).with_name("weather.parquet"))
spiked = pl.int_range(pl.len()) % 1000 == 500
faulty = weather.with_columns(pl.col("temp") + 15 * spiked)

for rule in (po.IQR(), po.Hampel()):
    flagged = po.flag(faulty, "temp", by="origin", order_by="time_hour", rule=rule)
    print(type(rule).__name__, flagged.group_by(spike=spiked).agg(pl.sum("temp_outlier"), pl.len()))

mended = po.clean(
    faulty, "temp", by="origin", order_by="time_hour", rule=po.Hampel(), action="interpolate"
)
compared = weather.select("time_hour", true="temp", read=faulty["temp"], mended=mended["temp"])
print(compared.filter(spiked, pl.col("read") != pl.col("mended")).head(5))

"""Arrow files, and the Arrow schemas that Parquet files have too."""

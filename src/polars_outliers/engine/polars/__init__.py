"""The backend that runs on Polars alone. It defines the rules on quantiles."""

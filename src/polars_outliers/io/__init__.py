"""Tables in and out: files, buckets, saved models, and pandas and Arrow frames."""

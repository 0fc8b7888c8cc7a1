"""A batch over files: read, fit or load, judge, guard, write. The command and Dask both run it."""

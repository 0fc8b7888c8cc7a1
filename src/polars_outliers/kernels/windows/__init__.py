"""Rows in order of time: moving medians, and the good neighbours of outliers."""

"""Parquet files: their footers, scans of their columns, and patches of their column chunks."""

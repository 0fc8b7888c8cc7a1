"""Object storage: addresses that stand where paths do. Using one needs the `cloud` extra."""

from polars_outliers.io.buckets.connection import cause_of, connect
from polars_outliers.io.buckets.places import Address, Place, Stamp, each, place, stamp_of

__all__ = ["Address", "Place", "Stamp", "cause_of", "connect", "each", "place", "stamp_of"]

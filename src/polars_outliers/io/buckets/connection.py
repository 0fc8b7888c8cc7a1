"""Reaching a bucket. Polars scans its Parquet, and obstore lists, fetches and uploads."""

import errno
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

from polars_outliers.base.errors import OutlierError, needs_extra

# Rides out a hiccup, and gives up on a dead server within seconds rather than minutes.
_RETRIES = 4
_FIRST_TO_CONNECT = threading.Lock()


class Connection(NamedTuple):
    """A store for obstore, and the options that take Polars to the same server."""

    store: Any
    storage_options: dict[str, Any]  # These travel to Dask workers, so they hold no secret.


def connect(bucket: str) -> Connection:
    """Give this process's connection, for the settings that the environment has now."""
    settings = [(name, os.environ[name]) for name in os.environ if name.startswith("AWS_")]
    with _FIRST_TO_CONNECT:
        return _connect(bucket, os.getpid(), hash(tuple(settings)))


@cache
def _connect(bucket: str, process: int, settings: int) -> Connection:
    with needs_extra("cloud"):
        import boto3
        from obstore.auth.boto3 import Boto3CredentialProvider
        from obstore.store import from_url

    options: dict[str, Any] = {}
    more: dict[str, Any] = {"retry_config": {"max_retries": _RETRIES}}
    if bucket.startswith("s3://"):
        # Polars asks boto3 too, which knows profiles, single sign-on and roles.
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
        if session.get_credentials() is None:
            raise OutlierError(f"{bucket}: found no AWS credentials: set AWS_PROFILE, or the keys")
        server = session.client("s3", endpoint_url=os.environ.get("AWS_ENDPOINT")).meta
        region = server.region_name.replace("aws-global", "us-east-1")
        options = {"aws_region": region, "aws_endpoint_url": server.endpoint_url}
        more["credential_provider"] = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
        more["client_options"] = {"allow_http": server.endpoint_url.startswith("http://")}
    return Connection(from_url(bucket, **options, **more), {**options, "max_retries": _RETRIES})


@contextmanager
def requesting(address: object) -> Iterator[None]:
    """Make whatever goes wrong with a request an `OSError` of one line, as for a file."""
    try:
        yield
    except (OutlierError, ModuleNotFoundError):
        raise
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "no such object or bucket", str(address)) from None
    except Exception as error:
        cause = cause_of(error)
        number = errno.EACCES if re.search("answered 40[13]", cause) else errno.EIO
        raise OSError(number, cause, str(address)) from None


def cause_of(error: BaseException) -> str:
    """Give an error's first line, without a server's reply or a query, which may echo a secret."""
    text = str(error).strip()
    line = text.partition("\n")[0]
    if "://" not in text:
        return line
    if status := re.search(r"status code: (\d+[\w ]*)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return f"the server answered {status[1]}" + (f" ({code[1]})" if code else "")
    return re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", re.split(r"[<{]", line)[0]).rstrip(": ")

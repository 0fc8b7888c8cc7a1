"""Reaching a bucket. Polars scans its Parquet, and obstore fetches and uploads.

Both are given the same settings. For S3, boto3 alone works out the bucket's URL and region and the
credentials, since it knows profiles, single sign-on and roles. It lists too, as obstore fails on a
whole page for one odd key.
"""

import errno
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache, partial
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

from polars_outliers.base.errors import OutlierError, needs_extra

# A request that gets no byte for so long has stalled. One that is merely slow may take an hour.
_STALL_SECONDS, _REQUEST_SECONDS = 20, 3600
# A request that fails is tried again for so long, which outlasts a burst of throttling and a stall.
_RETRY_SECONDS, _MAX_PAUSE_SECONDS = 30, 2
_LISTING_ATTEMPTS = 7  # boto3 counts attempts instead, and these last about as long.
# boto3 renews temporary credentials ten minutes before they end, at the latest.
_CREDENTIALS_SECONDS = 300
_FINAL_ENDPOINT = "AWS_ENDPOINT_URL_S3"  # obstore and Polars prefer it to any that they are given.
_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}  # Of each cloud's variables.
_CLIENT_VARIABLES = "allow_http", "proxy_url", "proxy_ca_certificate", "proxy_excludes"
_FIRST_TO_CONNECT = threading.Lock()


@dataclass(frozen=True)
class Connection:
    """The settings for a bucket, as the environment gave them.

    Attributes
    ----------
    options
        The store's configuration. It travels to Dask workers, so it holds no secret.
    client, credentials
        For S3, boto3's client, and a function that gives the keys as obstore takes them.
    """

    bucket: str
    options: dict[str, str]
    client: Any = None
    credentials: Any = None
    # Polars keeps a store for each set of options, and with it the credentials that it began with.
    _token: str = field(default_factory=lambda: uuid.uuid4().hex)
    _stores: dict[int, Any] = field(default_factory=dict)

    def store(self, upload_seconds: int = 0) -> Any:
        """Give obstore's store. An upload gets no byte back until it is done, so it may wait."""
        from obstore.store import from_url

        if upload_seconds not in self._stores:
            self._stores[upload_seconds] = from_url(  # type: ignore[call-overload]
                self.bucket,
                config=self.options,
                client_options=self._client_options(_STALL_SECONDS + upload_seconds),
                retry_config={
                    "max_retries": _max_retries(),
                    "retry_timeout": timedelta(seconds=_RETRY_SECONDS),
                    "backoff": {"max_backoff": timedelta(seconds=_MAX_PAUSE_SECONDS)},
                },
                credential_provider=self.credentials,
            )
        return self._stores[upload_seconds]

    def scan_options(self) -> dict[str, Any]:
        """Give the arguments that take a scan of Polars' to the same place, as the same user."""
        retries = {
            "max_retries": _max_retries(),
            "retry_timeout_ms": round(1000 * _RETRY_SECONDS),
            "retry_max_backoff_ms": 1000 * _MAX_PAUSE_SECONDS,
        }
        # Without a provider Polars looks where obstore does, and not in other libraries first.
        provider = self.credentials and _provider(self.bucket, self._token)
        options = self.options | self._client_options(_STALL_SECONDS) | retries
        return {"storage_options": options, "credential_provider": provider}

    def _client_options(self, stall_seconds: int) -> dict[str, str]:
        options = {
            "read_timeout": f"{stall_seconds}s",
            "timeout": f"{stall_seconds + _REQUEST_SECONDS}s",
            "user_agent": f"polars-outliers/{self._token}",
        }
        # obstore overlooks these variables once it is given any such option.
        prefix = _PREFIXES[self.bucket.partition(":")[0]]
        options |= {n: v for n in _CLIENT_VARIABLES if (v := os.environ.get(prefix + n.upper()))}
        is_plain = self.options.get("aws_endpoint", "").startswith("http://")
        return options | ({"allow_http": "true"} if is_plain else {})


def _max_retries() -> int:
    """Give as many as fit in the time, after the shortest pause of a tenth of a second."""
    return round(10 * _RETRY_SECONDS)


@lru_cache
def _provider(bucket: str, token: str) -> Any:
    """Give a function that pickles without a secret, and is another for each connection."""
    return partial(_credentials_for_polars, bucket, token)


def _credentials_for_polars(bucket: str, token: str) -> tuple[dict[str, str], int]:
    found = connect(bucket).credentials()
    keys = {
        "aws_access_key_id": found["access_key_id"],
        "aws_secret_access_key": found["secret_access_key"],
        "aws_session_token": found["token"],
    }
    return {name: key for name, key in keys.items() if key}, int(time.time()) + _CREDENTIALS_SECONDS


def connect(bucket: str) -> Connection:
    """Give this process's connection, for the settings that the environment has now."""
    prefixes = tuple(_PREFIXES.values())
    settings: list[object] = [(n, os.environ[n]) for n in os.environ if n.startswith(prefixes)]
    for name, usual in (
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        ("AWS_CONFIG_FILE", "config"),
    ):
        with suppress(OSError):
            file = os.stat(os.path.expanduser(os.environ.get(name, f"~/.aws/{usual}")))
            settings.append((file.st_size, file.st_mtime_ns) if file.st_size else None)
    with _FIRST_TO_CONNECT:
        return _connect(bucket, os.getpid(), hash(tuple(settings)))


@lru_cache
def _connect(bucket: str, process: int, settings: int) -> Connection:
    with needs_extra("cloud"):
        import boto3
        from obstore.auth.boto3 import Boto3CredentialProvider

    if not bucket.startswith("s3://"):
        return Connection(bucket, {})
    name, session = bucket.removeprefix("s3://"), boto3.Session()
    if session.get_credentials() is None:
        raise OutlierError(f"{bucket}: found no AWS credentials: set AWS_PROFILE, or the keys")
    region = os.environ.get("AWS_REGION") or session.region_name or "us-east-1"
    region = _other_region(s3_client(session, name, region, attempts=1), name) or region
    client = s3_client(session, name, region, _LISTING_ATTEMPTS)
    credentials = Boto3CredentialProvider(session, ttl=timedelta(seconds=_CREDENTIALS_SECONDS))
    credentials.config = {}  # It would set the session's region.
    return Connection(bucket, s3_options(client, name), client, credentials)


def s3_client(session: Any, name: str, region: str, attempts: int) -> Any:
    """Make boto3's client for a bucket, minding the variables that only obstore and Polars know."""
    from botocore.config import Config

    config = Config(
        connect_timeout=_STALL_SECONDS,
        read_timeout=_STALL_SECONDS,
        retries={"mode": "standard", "total_max_attempts": attempts},
    )
    make = partial(session.client, "s3", region.replace("aws-global", "us-east-1"))
    endpoint = os.environ.get(_FINAL_ENDPOINT) or os.environ.get("AWS_ENDPOINT")
    client = make(endpoint_url=endpoint, config=config)
    wish = os.environ.get("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "")
    if wish.lower() not in ("true", "1", "on", "yes", "y"):
        return client
    # To those two it also says that an endpoint holds the bucket's name, which boto3 would add.
    url, own = client.meta.endpoint_url, re.escape(name)
    style = "path" if "." in name else "virtual"  # Certificates cover no name with a dot.
    if by_path := re.fullmatch(rf"(.*[^/])/{own}/?", url):
        endpoint, style = by_path[1], "path"
    elif re.match(rf"https?://{own}\.", url):
        endpoint, style = url.replace(f"{name}.", "", 1), "virtual"
    return make(endpoint_url=endpoint, config=config.merge(Config(s3={"addressing_style": style})))


def s3_options(client: Any, name: str) -> dict[str, str]:
    """Give an endpoint, and always with it whether it holds the bucket's name already."""

    def unsent(params: Any, **_: object) -> tuple[object, dict[str, str]]:
        return SimpleNamespace(status_code=200), {"url": params["url"]}

    # boto3 tells a bucket's URL only by making a request, so one is answered before it sets out.
    client.meta.events.register("before-call.s3.HeadBucket", unsent)
    url = client.head_bucket(Bucket=name)["url"].rstrip("/")
    client.meta.events.unregister("before-call.s3.HeadBucket", unsent)
    endpoint = (os.environ.get(_FINAL_ENDPOINT) or url).rstrip("/")
    return {
        "aws_region": client.meta.region_name,
        "aws_endpoint": endpoint,
        "aws_virtual_hosted_style_request": str(endpoint == url).lower(),
    }


def _other_region(client: Any, name: str) -> str | None:
    """Ask whether the bucket is in another region. The answer needs no rights."""
    regions = []

    def note(response_dict: Any, **_: object) -> None:
        if response_dict and response_dict["status_code"] in (301, 307, 400):
            regions.append(response_dict["headers"].get("x-amz-bucket-region"))

    client.meta.events.register("response-received.s3", note)
    with suppress(Exception):  # The requests that matter will meet any fault again, and report it.
        client.head_bucket(Bucket=name)
    return next(iter(regions), None)


@contextmanager
def requesting(address: object, rights: str = "") -> Iterator[None]:
    """Make whatever goes wrong with a request an `OSError` of one line, as for a file.

    If S3 refuses it, the error names the `rights` that it takes.
    """
    try:
        yield
    except (OutlierError, ModuleNotFoundError):
        raise
    except Exception as error:
        cause = cause_of(error)
        if isinstance(error, FileNotFoundError) or "answered 404" in cause:
            raise FileNotFoundError(
                errno.ENOENT, "no such object or bucket", str(address)
            ) from None
        if "Received redirect" in cause and (bucket := getattr(address, "bucket", None)):
            region = connect(bucket).options.get("aws_region")
            cause = f"the server redirects requests for the region {region}: check the endpoint"
        if "answered 403" in cause and rights and str(address).startswith("s3://"):
            cause += f": this needs {rights}"
        number = errno.EACCES if re.search("answered 40[13]", cause) else errno.EIO
        raise OSError(number, cause, str(address)) from None


def cause_of(error: BaseException) -> str:
    """Give an error's first line, without a server's reply or a query, which may echo a secret."""
    if isinstance(reply := getattr(error, "response", None), dict) and "Error" in reply:
        about = reply.get("ResponseMetadata", {})
        number = about.get("HTTPStatusCode", 0)
        code = re.fullmatch(r"[A-Za-z]\w*", reply["Error"].get("Code") or "")
        phrase = next((each.phrase for each in HTTPStatus if each == number), "")
        said = f"the server answered {number} {phrase}".rstrip()
        return said + (f" ({code[0]})" if code else "")
    text = str(error).strip()
    line = text.partition("\n")[0]
    if "://" not in text:
        return line
    if status := re.search(r"status code: (\d+[\w ]*)", text):
        code = re.search(r"<Code>(\w+)</Code>", text)
        return f"the server answered {status[1]}" + (f" ({code[1]})" if code else "")
    return re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", re.split(r"[<{]", line)[0]).rstrip(": ")
